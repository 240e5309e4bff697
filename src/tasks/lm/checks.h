#pragma once

#include "base/finding.h"
#include "models/config.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Reports the settings that do not fit this model, or have no effect on it.
void check_lm(const Recipe& recipe, const ModelConfig& model, Findings& findings);

}  // namespace lockstep
