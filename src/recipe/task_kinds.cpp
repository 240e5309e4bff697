#include "recipe/task_kinds.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr std::array kOwnTasks{"lm", "dflash", "flux"};

}  // namespace

[[gnu::weak]] std::vector<AddedTask> added_tasks() { return {}; }

std::vector<std::string> task_names() {
  std::vector<std::string> names(kOwnTasks.begin(), kOwnTasks.end());
  for (const AddedTask& task : added_tasks()) {
    if (std::ranges::count(names, task.name) > 0) {
      throw Error("this program has two tasks named '{}'; rename one in added_tasks()", task.name);
    }
    names.push_back(task.name);
  }
  return names;
}

AddedTask added_task(TaskKind kind) {
  return added_tasks().at(static_cast<size_t>(kind) - kOwnTasks.size());
}

}  // namespace lockstep
