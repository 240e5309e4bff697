#pragma once

#include <string>
#include <vector>

#include "plan/declarations.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The recipe with no parallelism, and with no lists of layers for stages or for recompute.
Recipe without_layout(Recipe recipe);

/// That recipe under each layout worth trying on `ranks` ranks, with balanced stages. Not all of
/// them can run. Tensor groups stay within a node, and context ranks keep long enough pieces.
std::vector<Recipe> layouts_to_try(const Recipe& plain, const Declarations& model, int ranks,
                                   int node_size);

/// The `key=value` overrides that turn the recipe as it was `written` into the candidate.
std::vector<std::string> overrides_for(const Recipe& candidate, const Recipe& written);

}  // namespace lockstep
