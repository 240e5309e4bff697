#pragma once

#include "base/finding.h"
#include "models/config.h"
#include "recipe/recipe.h"
#include "weights/model_source.h"
#include "weights/name_map.h"

// Multi-token prediction layers on which a model's config, its files and the recipe disagree.

namespace lockstep {

/// Makes the recipe's count hold under both of its names, and takes back a layer that the config
/// of a folder announces, but of which the folder has no tensor.
void settle_mtp_count(const Recipe& recipe, const ModelSource& source, Node& config,
                      Findings& findings);

/// Adds the layers that the source has and the model does not train to what is carried along.
void carry_unused_mtp(const ModelSource& source, const ModelConfig& model, NameMap& names);

}  // namespace lockstep
