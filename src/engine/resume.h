#pragma once

#include <optional>

#include "base/finding.h"
#include "engine/changes.h"
#include "engine/task.h"
#include "parallel/groups.h"
#include "recipe/recipe.h"
#include "weights/checkpoint.h"

namespace lockstep {

/// The newest sound checkpoint in the run's output, else `checkpoint.resume_from`, else nothing.
/// Collective.
std::optional<Checkpoint> checkpoint_to_resume(const Recipe& recipe, const Groups& groups,
                                               Findings& findings);

/// Whether the run's own log says that the checkpoint's weights reach `eval.target_loss`.
bool has_reached_target(const Recipe& recipe, const Checkpoint& checkpoint);

/// Reports where the checkpoint was trained with other mathematics than this run's, as an error
/// unless it is accepted. Nothing can be accepted if the export would claim what was not trained:
/// the model differs, or no step is left.
void check_resumed_run(const Recipe& recipe, const Task& task, const Checkpoint& checkpoint,
                       Findings& findings, Changes changes = Changes::refused);

/// The newest checkpoint in the run's output that has all its files, judged without reading the
/// large ones. Not collective.
std::optional<Path> newest_plausible_checkpoint(const Recipe& recipe);

/// The recipe with its own checkpoint in the place of `model.from`, if that is gone and the run
/// needs nothing else from it.
std::optional<Recipe> without_lost_model(Recipe recipe);

}  // namespace lockstep
