#pragma once

#include <vector>

#include "plan/declarations.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A value for `parallel.stages` that evens out the stages' work, taken as the parameters that a
/// token is multiplied with. It starts even, and moves layers off the heaviest stage while that
/// helps. The model needs a layer for every chunk.
std::vector<LayerRanges> balanced_stages(const Declarations& model, int stages, int chunks);

}  // namespace lockstep
