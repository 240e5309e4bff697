#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/finding.h"
#include "recipe/recipe.h"

// What `task` can name: Lockstep's own tasks, and those that the program adds.

namespace lockstep {

class Task;

struct AddedTask {
  std::string name;
  /// As `plan_task`: problems become findings, and it may then return null.
  std::unique_ptr<Task> (*plan)(const Recipe& recipe, int ranks, Findings& findings) = nullptr;
  /// Globs on the keys that the task honours, of those which no other part of Lockstep reads;
  /// tasks/unread_settings.cpp lists them. A recipe that changes any of the others is refused.
  std::vector<std::string> reads;
};

/// A program adds tasks by defining this function in one of its own sources. The linker then passes
/// over Lockstep's definition, which returns none. So nothing is registered at run time.
std::vector<AddedTask> added_tasks();

/// In the order of TaskKind, whose values go on past its members to number the added tasks.
/// Throws if two have one name.
std::vector<std::string> task_names();

/// `kind` must be past TaskKind's members.
AddedTask added_task(TaskKind kind);

}  // namespace lockstep
