#pragma once

#include <memory>

#include "base/finding.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Next-token prediction. Null if the model's config has errors.
std::unique_ptr<Task> plan_lm_task(const Recipe& recipe, int ranks, Findings& findings);

}  // namespace lockstep
