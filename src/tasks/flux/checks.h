#pragma once

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep::flux {

/// Refuses the settings that Flux cannot honour, and reports those that mean nothing to it.
void check_recipe_for_flux(const Recipe& recipe, Findings& findings);

}  // namespace lockstep::flux
