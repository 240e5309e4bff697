#pragma once

#include <vector>

#include "recipe/node.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Whether the document is a Hugging Face config.json.
bool is_bare_config(const Node& document);

/// The default recipe for the model that transformers would build from the config.
Recipe recipe_for_config(const Node& config, const Path& file,
                         const std::vector<Override>& overrides, Findings& findings);

/// A bare config has no batch of its own, so the default grows until every rank has rows, and
/// Model-Optimizer's batch is that of one rank. Any other recipe stays as it is.
Recipe with_batch_for(int ranks, Recipe recipe);

}  // namespace lockstep
