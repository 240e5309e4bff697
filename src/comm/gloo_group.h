#pragma once

#include <memory>

#include "comm/checked.h"
#include "comm/links.h"

namespace lockstep {

/// A group whose operations are all made of Gloo's sends and receives. Gloo's own collectives would
/// need connections for each group, stage whole tensors, and not say which peer they wait for.
std::unique_ptr<Group> make_gloo_group(std::shared_ptr<Links> links, Membership membership);

}  // namespace lockstep
