#pragma once

#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// The kinds of a task's inputs that are absent, or that an earlier task has yet to make.
struct Pending {
  bool model = false;
  bool data = false;
};

/// Reports the task's inputs that will not be there when it starts, outputs that would replace
/// something, and settings that disagree with those of the task that makes an input.
Pending check_links(const Job& job, JobTask& task, Severity of_absence);

}  // namespace lockstep::jobs
