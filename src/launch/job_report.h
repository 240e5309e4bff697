#pragma once

#include <string>
#include <vector>

#include "launch/job_check.h"
#include "launch/job_record.h"
#include "launch/slurm_submission.h"

// What `lockstep launch` says.

namespace lockstep::jobs {

/// The resolved job as a native one, with each task's commands and outlook in comments.
std::string describe_job(const Job& job, const Outlooks& outlooks);

/// Each script, after a comment with the command that would submit it.
std::string describe_scripts(const std::vector<Submission>& submissions);

std::string describe_results(const Job& job, const std::vector<TaskResult>& results);
std::string describe_submitted(const Job& job, const std::vector<Submission>& submissions);

/// `passed`, `name`, `output`, `findings`, and `tasks`: each with its resolved keys and commands.
Json report_of(const Job& job, const Outlooks& outlooks);
void add_to_report(Json& report, const std::vector<Submission>& submissions);
void add_to_report(Json& report, const std::vector<TaskResult>& results);

}  // namespace lockstep::jobs
