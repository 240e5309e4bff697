#pragma once

#include <cstdint>
#include <set>

#include "recipe/recipe.h"

namespace lockstep {

/// Makes the recompute lists fit a miniature that has only the `kept` layers, numbered from 0.
void renumber_recompute_lists(TrainSettings& train, const std::set<int64_t>& kept);

}  // namespace lockstep
