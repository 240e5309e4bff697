#pragma once

#include <memory>

#include "base/finding.h"
#include "engine/task.h"
#include "recipe/recipe.h"

namespace lockstep {

/// The recipe's task on `ranks` ranks, with its plan, without reading weights or data. Problems
/// become findings; it is null if not even the model could be described.
std::unique_ptr<Task> plan_task(const Recipe& recipe, int ranks, Findings& findings);

/// The same, if its plan can run. Otherwise it throws as `prepare_task` does.
std::unique_ptr<Task> plan_or_refuse(const Recipe& recipe, int ranks, Findings& findings);

/// Reports the settings that do not fit the task's opened data, or the run's length.
void check_against_data(const Recipe& recipe, const Task& task, Purpose purpose,
                        Findings& findings);
void check_against_steps(const Recipe& recipe, const Task& task, int64_t steps, Findings& findings);

/// A task that is ready to train or evaluate. Otherwise it throws, with every error so far:
/// InputError if the recipe or the model's config is unreadable, and Error if it cannot run.
std::unique_ptr<Task> prepare_task(const Recipe& recipe, int ranks, Purpose purpose,
                                   Findings& findings);

/// The two halves of that, for a timed run, whose clock starts between them.
std::unique_ptr<Task> prepare_without_data(const Recipe& recipe, int ranks, Purpose purpose,
                                           Findings& findings);
void prepare_data(const Recipe& recipe, Task& task, Purpose purpose, Findings& findings);

}  // namespace lockstep
