#pragma once

#include <memory>

#include "base/finding.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A DFlash draft for the recipe's model. Null if that model's config has errors.
std::unique_ptr<Task> plan_dflash_task(const Recipe& recipe, int ranks, Findings& findings);

}  // namespace lockstep
