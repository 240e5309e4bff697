#pragma once

#include <cstdint>

#include "base/finding.h"
#include "recipe/recipe.h"

// What `mlperf.enabled` asks of a recipe. Without it these functions change and report nothing.

namespace lockstep {

/// With the benchmark's target loss, unless the recipe has its own.
Recipe with_mlperf_target(Recipe recipe);

/// These two need no data.
void check_mlperf_timesteps(const Recipe& recipe, Findings& findings);
void check_timed_training(const Recipe& recipe, Findings& findings);

/// What will go wrong in a timed run, as far as the recipe and the names and sizes of the data's
/// files tell. It opens none of them, so it may come before the clock.
void foresee_timed_run(const Recipe& recipe, Findings& findings);

/// Refuses to evaluate only a part of the `rows` that there are.
void check_mlperf_coverage(const Recipe& recipe, int64_t rows, Findings& findings);

}  // namespace lockstep
