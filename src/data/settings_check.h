#pragma once

#include <cstdint>
#include <span>

#include "base/finding.h"
#include "data/input.h"
#include "recipe/recipe.h"

namespace lockstep::data {

/// Adds an error for each data setting that cannot be honoured with these inputs, and a note for
/// each that has no effect on them.
void check_data_settings(const Recipe& recipe, std::span<const Input> train,
                         std::span<const Input> eval, int64_t vocabulary, Findings& findings);

}  // namespace lockstep::data
