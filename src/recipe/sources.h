#pragma once

#include "recipe/recipe.h"

// What a source holds, as far as its name tells: a recipe is checked without its data.

namespace lockstep {

bool is_plain_text(const DataSource& source);

/// Whether it names a `.bin/.idx` pair: it is no folder, and has no other format's ending.
bool is_megatron_corpus(const DataSource& source);

/// Whether the samples come with dumped hidden states, and not from `data`.
bool trains_on_dump(const Recipe& recipe);

}  // namespace lockstep
