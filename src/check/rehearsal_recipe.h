#pragma once

#include "engine/replacements.h"
#include "plan/declarations.h"
#include "plan/mesh.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The layout on the fewest ranks in which every axis above 1 stays above 1. The tensor degree
/// stays as it is where some of its ranks share a part of the model, such as a key/value head.
Layout smallest_like(const Layout& layout, const Declarations& model);

/// The recipe for a few short steps under `layout`, with the settings under which two runs can be
/// compared. The model and the length of rows are left to the task.
Recipe rehearsal_recipe(Recipe recipe, const Layout& true_layout, const Layout& layout, Scale scale,
                        Replacements& replacements);

/// The same mathematics with no parallelism and no recompute.
Recipe on_one_rank(Recipe recipe, const Layout& layout);

}  // namespace lockstep
