#pragma once

#include <optional>
#include <string>

#include "comm/group.h"
#include "engine/observer.h"
#include "engine/task.h"

// An evaluation outside a run, and which weights it scores.

namespace lockstep {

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
