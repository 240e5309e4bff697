#pragma once

#include <chrono>

#include "base/files.h"
#include "parallel/groups.h"

namespace lockstep {

/// Makes the folder, and throws Error on all ranks unless each sees the one that rank 0 does.
/// Collective. A network file system gets `patience` to show a new file.
void require_shared_folder(const Path& output, const Groups& groups,
                           std::chrono::milliseconds patience = std::chrono::seconds(15));

}  // namespace lockstep
