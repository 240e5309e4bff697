#pragma once

#include "cli/commands.h"

namespace lockstep {

/// Does what `lockstep eval` does with these flags. Returns the exit status.
int run_evaluation(const RecipeFlags& flags, const Invocation& invocation);

}  // namespace lockstep
