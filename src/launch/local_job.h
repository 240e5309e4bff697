#pragma once

#include <string>
#include <vector>

#include "dialects/jobs/job.h"
#include "launch/job_record.h"

namespace lockstep::jobs {

struct Machine {
  Path program;                   ///< The lockstep that is started for each step.
  std::vector<std::string> gpus;  ///< As CUDA_VISIBLE_DEVICES names them.
};

/// This executable, and the GPUs that it can use.
Machine this_machine();

/// Refuses the tasks that need more GPUs than the machine has, if it has any.
void check_for_machine(Job& job, const Machine& machine);

/// Runs the tasks of a checked job in order, and passes over those that have finished before.
/// SIGINT, SIGTERM and SIGUSR1 are passed on, and end the job; a second one kills. No process
/// outlives the call, or this process. Returns a result for each task.
std::vector<TaskResult> run_locally(const Job& job, const Machine& machine);

}  // namespace lockstep::jobs
