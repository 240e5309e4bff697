#pragma once

#include "base/finding.h"
#include "models/families/read_model.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Holds `parallel.plan` against the model's declarations, and marks the blocks that it keeps
/// whole. A rule that matches nothing, or asks for a split that is not declared, is an error.
void apply_recipe_plan(const Recipe& recipe, ModelDescription& model, Findings& findings);

}  // namespace lockstep
