#pragma once

#include "base/finding.h"
#include "recipe/recipe.h"
#include "recipe/task_kinds.h"

namespace lockstep {

/// Reports each setting that the recipe changes, that only a task can honour, and that this one
/// does not say it reads. So a task's author need not know of a key for it to be refused.
void refuse_unread_settings(const AddedTask& task, const Recipe& recipe, Findings& findings);

}  // namespace lockstep
