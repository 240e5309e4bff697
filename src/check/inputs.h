#pragma once

#include <optional>

#include "base/finding.h"
#include "check/rules.h"
#include "engine/changes.h"
#include "engine/task.h"

// A recipe is often checked far from its weights and data. What is not there, or would take long,
// is passed over with a note whose code is `not-checked`.

namespace lockstep {

/// The recipe with `model.from` cut down to the model's config, unless its weights are on this
/// machine. Downloads no weights.
Recipe without_absent_weights(Recipe recipe, Findings& findings);

/// The recipe with no evaluation, unless that data is at hand.
Recipe without_absent_evaluation(Recipe recipe, Findings& findings);

/// Opens the weights, and the data if it is at hand. Faults in them become findings. Returns
/// whether the data was opened.
bool look_at_inputs(Task& task, const Recipe& recipe, Findings& findings);

/// Compares the recipe with the checkpoint that `train` would resume from, if there is one.
void look_at_checkpoint(const Task& task, const Recipe& recipe, Findings& findings,
                        Changes changes);

/// Unset if neither the opened data nor the recipe tells.
std::optional<DataUse> data_use(const Task& task, const Recipe& recipe);

}  // namespace lockstep
