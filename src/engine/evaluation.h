#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "comm/group.h"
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

/// Where the trained weights start from. For a draft that is not `model.from`, which is its target.
const std::optional<std::string>& initial_weights_of(const Recipe& recipe);

/// The recipe that starts from the weights at which training would resume, and leaves out what only
/// training needs. It does not read the checkpoint's large files.
Recipe recipe_for_evaluation(Recipe recipe, int ranks, Findings& findings);

/// That recipe with the newest checkpoint in its output whose checksums are right. Each newer one
/// is named in a warning, and left where it is: a run may be using the folder. Collective.
Recipe past_damaged_checkpoints(Recipe recipe, const Groups& groups, Findings& findings);

/// evaluate() for the task's initial weights, with no memory spent on training. If they are a
/// checkpoint's, it is at that checkpoint's step, and otherwise at step 0.
EvalReport evaluate_initial_weights(const Task& task, const Recipe& recipe, World& world);

}  // namespace lockstep
