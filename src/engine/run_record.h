#pragma once

#include <string>
#include <vector>

#include "engine/task.h"
#include "recipe/recipe.h"
#include "weights/checkpoint.h"

namespace lockstep {

/// What a checkpoint keeps of how it was trained: the resolved recipe, and the size and checksums
/// of what that names.
Json record_of_run(const Recipe& recipe, const Task& task);

/// A field of all the `train` or `eval` sources in a task's report of its data.
std::string joined_checksums(const Json& data_report, const char* use, const char* field);

struct Change {
  std::string key;  ///< Of the recipe. For the content of files, the one that names them.
  Json before;
  Json now;
  bool is_of_content = false;
};

/// Where this run would train otherwise than the one that saved the checkpoint.
std::vector<Change> changes_of_mathematics(const Recipe& recipe, const Task& task,
                                           const Checkpoint& checkpoint);

/// Where it would evaluate on other rows.
std::vector<Change> changes_of_evaluation(const Recipe& recipe, const Task& task,
                                          const Checkpoint& checkpoint);

}  // namespace lockstep
