#pragma once

#include <cstdint>

#include "base/finding.h"
#include "plan/declarations.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Whether the whole layer keeps only its input, and runs again before its backward pass.
bool recomputes_layer(const Recipe& recipe, int64_t layer);

/// Whether one module of the layer does. Never in a layer that is recomputed whole.
bool recomputes_module(const Recipe& recipe, int64_t layer, Module module);

/// Warns of layer numbers that the model does not have.
void check_recompute(const Recipe& recipe, const Declarations& model, Findings& findings);

}  // namespace lockstep
