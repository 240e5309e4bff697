#pragma once

#include <cstdint>
#include <vector>

#include "dialects/jobs/job.h"
#include "launch/job_steps.h"

namespace lockstep::jobs {

/// A step, and where in the task's allocation it runs.
struct PlacedStep {
  Step step;
  int64_t first_node = 0;
  int64_t nodes = 1;
  std::optional<int64_t> first_gpu;  ///< Set if it shares its node's GPUs with other steps.
};

/// On one node everything shares it. On several, each replica has nodes to itself, and the
/// trainers take the rest.
struct SlurmLayout {
  std::vector<PlacedStep> replicas;
  PlacedStep command;
  int64_t tasks_per_node = 1;
};

SlurmLayout slurm_layout(const Job& job, const JobTask& task);

/// Refuses the tasks of a resolved job that do not fit the nodes that they ask for, and reports
/// those that would leave GPUs idle or lack cores.
void check_for_slurm(Job& job);

/// The folders that the task's container must have, as absolute paths.
std::vector<std::string> mounts_of(const Job& job, const JobTask& task);

}  // namespace lockstep::jobs
