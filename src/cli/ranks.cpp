#include "cli/ranks.h"

#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "comm/failure.h"
#include "comm/processes.h"
#include "launch/local_ranks.h"

namespace lockstep {

Ranks::Ranks(std::optional<int> requested)
    : environment_(rank_environment()),
      count_(environment_ ? environment_->size : requested.value_or(1)) {
  if (requested && *requested != count_) {
    throw InputError("--ranks is {}, but the launcher started {}; leave --ranks out", *requested,
                     count_);
  }
}

int Ranks::run(const Invocation& invocation, const Recipe& recipe, const Findings& findings,
               const Body& body) const {
  if (!environment_ && count_ > 1) return run_local_ranks(count_, invocation.arguments);
  try {
    const std::chrono::seconds timeout(recipe.parallel.timeout_seconds);
    const std::unique_ptr<World> world = join_world(environment_, recipe.device, timeout);
    Console console(world->rank() == 0 ? stderr : nullptr);
    console.report(findings);
    body(*world, console);
    return 0;
  } catch (const PeerFailure& failure) {
    if (!has_local_launcher()) throw;
    fmt::print(stderr, "lockstep: {}\n", failure.what());
    return kPeerFailedStatus;
  }
}

}  // namespace lockstep
