#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dialects/jobs/job.h"

// The commands that a task consists of, wherever they are started.

namespace lockstep::jobs {

struct Step {
  std::string name;
  std::vector<std::string> arguments;  ///< Of lockstep, without --ranks.
  int64_t ranks = 1;
  Path log;
  std::optional<Path> result;        ///< Where its standard output goes, if not to the log.
  std::optional<Path> announcement;  ///< A replica's file, which appears when it is ready.

  /// The arguments that start all its ranks on this machine.
  std::vector<std::string> local_arguments() const;
};

/// The resolved recipe that the task's steps read.
Path recipe_file(const Job& job, const JobTask& task);

Step main_step(const Job& job, const JobTask& task);
std::vector<Step> replica_steps(const Job& job, const JobTask& task);

}  // namespace lockstep::jobs
