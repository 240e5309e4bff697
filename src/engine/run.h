#pragma once

#include <functional>
#include <optional>

#include "comm/group.h"
#include "engine/changes.h"
#include "engine/console.h"
#include "engine/disclosures.h"
#include "engine/mlperf_mode.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

struct Ending {
  std::optional<int> signal;  ///< The one that stopped the run, if it is not finished.
};

/// One rank's part of a whole run: resumes it if it can, trains, and fills the recipe's `output`.
/// A signal to any rank makes all save after their step, and return without an export.
Ending run_training(const Task& task, const Recipe& recipe, World& world, Console& console,
                    Changes changes = Changes::refused);

struct TimedRun {
  Disclosures disclosures;
  /// Opens the task's data, which nothing has touched yet, or throws. Every rank calls it.
  std::function<void(Console&)> open_data;
  Path cache_control = "/proc/sys/vm/drop_caches";
};

/// The same under MLPerf's rules: from the start, with a clock and its log. A clock cannot be
/// resumed, so a signal ends the process at once, and the log says that the run was aborted.
void run_timed(const Task& task, const Recipe& recipe, const TimedRun& timed, World& world,
               Console& console);

}  // namespace lockstep
