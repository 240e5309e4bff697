#include "cli/ranks.h"

#include <c10/util/Exception.h>

#include <chrono>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "comm/failure.h"
#include "comm/processes.h"
#include "engine/refusal.h"
#include "launch/local_ranks.h"

namespace lockstep {
namespace {

std::string message_of_rank(const std::exception& error) {
  const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
  return of_torch != nullptr ? of_torch->what_without_backtrace() : error.what();
}

int status_of_rank(const std::exception& error, bool has_local_launcher) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return kUnreadableStatus;
  if (!has_local_launcher) return 1;
  if (dynamic_cast<const PeerFailure*>(&error) != nullptr) return kPeerFailedStatus;
  return dynamic_cast<const Refusal*>(&error) != nullptr ? kRefusedStatus : 1;
}

}  // namespace

Ranks::Ranks(std::optional<int> requested, int restarts)
    : environment_(rank_environment()),
      count_(environment_ ? environment_->size : requested.value_or(1)),
      restarts_(restarts) {
  if (requested && *requested != count_) {
    throw InputError("--ranks is {}, but the launcher started {}; leave --ranks out", *requested,
                     count_);
  }
  if (restarts > 0 && environment_ && !has_local_launcher()) {
    throw InputError(
        "--restarts cannot restart ranks that torchrun or srun started; leave it out, and use "
        "torchrun's --max-restarts or Slurm's requeueing");
  }
}

int Ranks::run(const Invocation& invocation, const Recipe& recipe, const Findings& findings,
               const Body& body) const {
  if (!environment_ && (count_ > 1 || restarts_ > 0)) {
    return run_local_ranks(count_, invocation.arguments, restarts_);
  }
  // A write past `ulimit -f` then fails as any other does, with the file's name.
  std::signal(SIGXFSZ, SIG_IGN);
  std::unique_ptr<World> world;
  try {
    const std::chrono::seconds timeout(recipe.parallel.timeout_seconds);
    world = join_world(environment_, recipe.device, timeout);
    Console console(world->rank() == 0 ? stderr : nullptr);
    console.report(findings);
    body(*world, console);
    return 0;
  } catch (const std::exception& error) {
    if (!environment_) throw;
    // Said before the peers learn of it: torchrun and srun kill all ranks once any has exited.
    const std::string message = message_of_rank(error);
    std::fprintf(stderr, "lockstep: %s\n", message.c_str());
    // Local ranks share their standard error, so there the cause is not repeated.
    if (world) announce_failure(*world, has_local_launcher() ? "" : message);
    return status_of_rank(error, has_local_launcher());
  }
}

}  // namespace lockstep
