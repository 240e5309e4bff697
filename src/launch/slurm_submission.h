#pragma once

#include <string>
#include <utility>
#include <vector>

#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// One task on its way to Slurm.
struct Submission {
  std::string task;
  Path file;
  std::string script;
  std::vector<std::string> options;  ///< Those that sbatch's command line must repeat.
  /// Slurm's kind of dependency, such as afterok, and the task that it is on.
  std::vector<std::pair<std::string, std::string>> waits_for;
  std::string id;  ///< Once it is submitted.
};

/// The tasks of a checked job that have yet to run: all from the first that has not finished
/// within its limits.
std::vector<Submission> plan_submissions(const Job& job, const Path& program);

/// The sbatch command. A task that is not submitted yet stands for its own id, as in <task_0>.
std::vector<std::string> sbatch_command(const Submission& submission,
                                        const std::vector<Submission>& all);

/// Submits all in order, or else throws after cancelling those that it had submitted. It refuses
/// while Slurm still has a task of the job's last submission.
void submit(const Job& job, std::vector<Submission>& submissions);

}  // namespace lockstep::jobs
