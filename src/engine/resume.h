#pragma once

#include <optional>

#include "base/finding.h"
#include "parallel/groups.h"
#include "recipe/recipe.h"
#include "weights/checkpoint.h"

namespace lockstep {

inline Path checkpoints_folder(const Recipe& recipe) { return recipe.output / "checkpoints"; }

/// The newest sound checkpoint in the run's output, else `checkpoint.resume_from`, else nothing.
/// Warns if it was trained with other mathematics than the recipe's. Collective.
std::optional<Checkpoint> checkpoint_to_resume(const Recipe& recipe, int64_t total_steps,
                                               const Groups& groups, Findings& findings);

}  // namespace lockstep
