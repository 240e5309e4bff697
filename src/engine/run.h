#pragma once

#include "comm/group.h"
#include "engine/console.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// One rank's part of a whole run: resumes it if it can, trains, and fills the recipe's `output`.
void run_training(const Task& task, const Recipe& recipe, World& world, Console& console);

}  // namespace lockstep
