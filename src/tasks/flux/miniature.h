#pragma once

#include <cstdint>

#include "engine/replacements.h"
#include "models/flux/config.h"
#include "recipe/recipe.h"

namespace lockstep::flux {

/// The same model but narrow, for the degrees of `small`, whose samples and layer lists it adapts.
/// Tokens that did not divide by `true_tensor` do not divide by the new degree either.
Config shrink_model(Config model, int64_t true_tensor, Recipe& small, Scale scale,
                    Replacements& replacements);

}  // namespace lockstep::flux
