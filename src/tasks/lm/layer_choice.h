#pragma once

#include "engine/replacements.h"
#include "models/config.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Keeps the first layer of each kind, counting how it is recomputed, and enough others to fill the
/// recipe's stages. The recipe's recompute lists follow the new numbers.
void drop_repeated_layers(ModelConfig& model, Recipe& recipe, Replacements& replacements);

}  // namespace lockstep
