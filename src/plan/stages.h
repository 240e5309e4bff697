#pragma once

#include <cstdint>
#include <vector>

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep {

/// For each layer its virtual stage: chunk · pipeline + stage. They follow `parallel.stages`, or
/// else are spread evenly, with any extra layers on the first ones.
std::vector<int> virtual_stage_of_layers(const Recipe& recipe, int64_t layers, Findings& findings);

}  // namespace lockstep
