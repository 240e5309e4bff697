#pragma once

#include <cstdint>
#include <string>

#include "cli/commands.h"
#include "recipe/recipe.h"

// What `check`, `rehearse` and `fit` share.

namespace lockstep {

struct SizedRecipe {
  Recipe recipe;
  int ranks = 1;
};

/// Without --ranks it takes the fewest that the layout allows.
SizedRecipe read_for_preflight(const RecipeFlags& flags, Findings& findings);

/// "80GB", "94 GiB" or "512M", in bytes. Throws InputError.
int64_t parse_memory(const std::string& text);

}  // namespace lockstep
