#pragma once

#include <functional>
#include <optional>

#include "base/finding.h"
#include "models/config.h"
#include "recipe/recipe.h"
#include "weights/model_source.h"
#include "weights/name_map.h"

namespace lockstep {

using NameMaker = std::function<NameMap(const ModelConfig&)>;

struct ModelDescription {
  ModelConfig config;
  NameMap names;
  NameMaker names_of;    ///< The same for another model of the family.
  Json exported_config;  ///< The config.json of what will be trained.
};

/// Reads the source's config under the recipe's `model.config`. Nothing if that has errors.
std::optional<ModelDescription> read_model(const Recipe& recipe, const ModelSource& source,
                                           Findings& findings);

}  // namespace lockstep
