#pragma once

#include <functional>
#include <optional>

#include "base/finding.h"
#include "cli/commands.h"
#include "comm/group.h"
#include "comm/rank_environment.h"
#include "engine/console.h"
#include "recipe/recipe.h"

namespace lockstep {

/// This process's part in a command: the launcher of local ranks, one of several, or the only one.
class Ranks {
 public:
  using Body = std::function<void(World&, Console&)>;

  /// With `restarts` even a single rank gets a launcher.
  explicit Ranks(std::optional<int> requested, int restarts = 0);

  int count() const { return count_; }
  /// Whether `--ranks` started this process.
  bool has_local_launcher() const {
    return environment_ && environment_->launcher == Launcher::lockstep;
  }
  bool is_first_process() const { return !environment_ || environment_->rank == 0; }

  /// Runs `body` on every rank, after the first has shown the findings. A launcher does so by
  /// starting the same command again for each rank. Returns the exit status.
  int run(const Invocation& invocation, const Recipe& recipe, const Findings& findings,
          const Body& body) const;

 private:
  std::optional<RankEnvironment> environment_;
  int count_;
  int restarts_;
};

}  // namespace lockstep
