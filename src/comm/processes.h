#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>

#include "comm/failure.h"
#include "comm/group.h"
#include "comm/rank_environment.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Makes this process the rank that `environment` describes, over Gloo on the CPU and NCCL on GPUs,
/// and waits for the others. Without one it is a world of one, with no sockets. Call it once.
///
/// The local rank picks the GPU. A wait that lasts `timeout`, or whose peer is gone, throws
/// PeerFailure. The connections close when the world and its groups are destroyed; let a failure's
/// exception do that, and the other ranks will say that this one failed.
std::unique_ptr<World> join_world(const std::optional<RankEnvironment>& environment,
                                  DeviceChoice choice, std::chrono::seconds timeout);

/// For a failure that is caught while that world lives. The other ranks will say that this one
/// failed, with the first line of `cause`, which may be empty.
void announce_failure(World& joined, std::string_view cause);

}  // namespace lockstep
