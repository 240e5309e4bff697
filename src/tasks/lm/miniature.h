#pragma once

#include "engine/replacements.h"
#include "models/config.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The model with every feature kept and every width cut down, to sizes that the degrees of `small`
/// divide as evenly as the true ones did. Sets that recipe's row length and QK-clip; at the small
/// scale it also drops repeated layers, and renumbers the recipe's layer lists to match.
ModelConfig shrink(ModelConfig model, int64_t true_tensor, Recipe& small, Scale scale,
                   Replacements& replacements);

}  // namespace lockstep
