#pragma once

#include <cstdint>

#include "engine/observer.h"
#include "engine/task.h"

namespace lockstep {

/// All rows of the task's evaluation data, or the first `eval.samples`.
int64_t rows_to_evaluate(const Task& task, const Recipe& recipe);

bool reaches_target(const Recipe& recipe, double eval_loss);

/// Scores each of those rows exactly once, with the weights after `step`, and throws if it counts
/// another number. Collective.
EvalReport evaluate(const Task& task, const Recipe& recipe, int64_t step, const Groups& groups,
                    ParamStore& store);

}  // namespace lockstep
