#pragma once

#include <cstdint>

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep {

int64_t warmup_steps(const ScheduleSettings& schedule, int64_t total_steps);

/// The rate of `step`, from 1 to `total_steps`. As in transformers, the first step of a warm-up
/// has the starting rate, and a decay would reach its final rate one step after the last.
double learning_rate(const Recipe& recipe, int64_t total_steps, int64_t step);

/// Reports a schedule that does not fit a run of this length.
void check_schedule(const Recipe& recipe, int64_t total_steps, Findings& findings);

}  // namespace lockstep
