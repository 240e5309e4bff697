#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dialects/jobs/job.h"
#include "dialects/jobs/path_map.h"
#include "dialects/modelopt/script_call.h"

// Model-Optimizer's scripts, each as one of Lockstep's commands.

namespace lockstep::modelopt {

/// A task while its script is translated. No path in the job has been mapped yet.
struct ScriptTask {
  jobs::JobTask& task;
  const jobs::Job& job;  ///< Its training tasks are translated first.
  jobs::PathMap& paths;
  ScriptCall call;
  Node keys;  ///< The task's native keys so far.
  std::vector<Override> job_overrides;
  std::vector<Override> own_overrides;

  void set(std::string_view key, const std::optional<Node>& value) {
    if (value) keys.put(key, *value);
  }

  /// Reads the keys, under the overrides, into the task. Returns the overrides for its recipe.
  std::vector<Override> settle_keys();

  bool is_same_path(const std::string& one, const std::string& other);
};

void translate_make_dataset(ScriptTask& script);
void translate_dump(ScriptTask& script);
void translate_smoke_test(ScriptTask& script);
void translate_plain_training(ScriptTask& script);
void translate_streamed_training(ScriptTask& script);

}  // namespace lockstep::modelopt
