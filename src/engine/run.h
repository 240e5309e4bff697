#pragma once

#include <functional>

#include "comm/group.h"
#include "engine/console.h"
#include "engine/mlperf_mode.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// One rank's part of a whole run: resumes it if it can, trains, and fills the recipe's `output`.
void run_training(const Task& task, const Recipe& recipe, World& world, Console& console);

struct TimedRun {
  Disclosures disclosures;
  /// Opens the task's data, which nothing has touched yet, or throws. Every rank calls it.
  std::function<void(Console&)> open_data;
  Path cache_control = "/proc/sys/vm/drop_caches";
};

/// The same under MLPerf's rules: from the start, with a clock and its log.
void run_timed(const Task& task, const Recipe& recipe, const TimedRun& timed, World& world,
               Console& console);

}  // namespace lockstep
