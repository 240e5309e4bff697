#pragma once

#include <memory>

#include "base/finding.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Flow matching on image latents. Null if the model's config has errors.
std::unique_ptr<Task> plan_flux_task(const Recipe& recipe, int ranks, Findings& findings);

}  // namespace lockstep
