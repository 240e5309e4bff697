#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// What `check` predicts of a training task.
struct TaskOutlook {
  int64_t parameters = 0;
  int64_t peak_bytes = 0;     ///< Of its largest rank.
  int64_t replica_bytes = 0;  ///< The target's weights, shared evenly among a replica's ranks.
};

/// By the task's name, for those that could be checked.
using Outlooks = std::map<std::string, TaskOutlook>;

/// Checks each task of a resolved job, and the paths between them, into their findings. An input
/// that neither exists nor is made by an earlier task has the severity `of_absence`.
Outlooks check_job(Job& job, Severity of_absence);

inline constexpr const char* kAbsentInput = "absent-input";

}  // namespace lockstep::jobs
