#pragma once

#include <string>

#include "base/finding.h"
#include "recipe/node.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The Recipe that a finished tree of native keys describes. Unknown keys, bad values,
/// contradictions and settings without effect become findings; a bad value keeps its default.
/// `model.config` is always a map.
Recipe bind_recipe(const Node& tree, const std::string& file, Findings& findings);

}  // namespace lockstep
