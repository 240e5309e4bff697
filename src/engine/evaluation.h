#pragma once

#include <cstdint>

#include "comm/group.h"
#include "engine/observer.h"
#include "engine/task.h"

namespace lockstep {

/// Scores every row of the task's evaluation data exactly once. Collective. The report's step is 0.
EvalReport evaluate(const Task& task, int64_t micro_batch, const Groups& groups, ParamStore& store);

/// The recipe that starts from the weights at which training would resume, and leaves out what only
/// training needs.
Recipe recipe_for_evaluation(Recipe recipe, int ranks, Findings& findings);

/// evaluate() for the task's initial weights, with no memory spent on training.
EvalReport evaluate_initial_weights(const Task& task, int64_t micro_batch, World& world);

}  // namespace lockstep
