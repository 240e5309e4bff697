#pragma once

#include <set>
#include <string>

#include "base/finding.h"
#include "models/families/read_model.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Holds `parallel.plan` against the model's declarations, and returns the blocks that it keeps
/// whole. A rule that matches nothing, or asks for a split that is not declared, is an error.
std::set<std::string> whole_blocks_of(const Recipe& recipe, const ModelDescription& model,
                                      Findings& findings);

}  // namespace lockstep
