#pragma once

#include "base/finding.h"
#include "data/rows.h"
#include "models/config.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Reports the settings that do not fit this model, or have no effect on it.
void check_lm(const Recipe& recipe, const ModelConfig& model, Findings& findings);

/// Warns if the first rows have a token that, by the model's config, stands for an image or video.
void check_image_tokens(const Recipe& recipe, const Json& config, const Rows& rows,
                        Findings& findings);

}  // namespace lockstep
