#pragma once

#include <memory>
#include <string_view>

#include "comm/group.h"

namespace lockstep {

/// The same group, whose operations and waits appear in the profiler as
/// "all_gather [shard] layers.3" and "wait all_gather [shard] layers.3".
std::unique_ptr<Group> traced(std::unique_ptr<Group> group, std::string_view kind);

}  // namespace lockstep
