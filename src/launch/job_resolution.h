#pragma once

#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// Settles what the file leaves open: each task's ranks, the batch that follows from them, and the
/// tokenizer and the like of a task that serves a training task.
void resolve(Job& job);

/// The nodes that each replica of a task on several nodes has to itself.
int64_t nodes_of_a_replica(const JobTask& task);

}  // namespace lockstep::jobs
