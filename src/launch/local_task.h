#pragma once

#include <span>
#include <string>
#include <string_view>

#include "launch/local_job.h"
#include "launch/signal_queue.h"

namespace lockstep::jobs {

/// Starts the task's replicas, waits until they are ready, and runs its command, restarting
/// replicas that die meanwhile. Stops them all before it returns.
TaskResult run_task(const Job& job, const JobTask& task, const Machine& machine,
                    SignalQueue& signals);

/// The task's ranks and those of its replicas.
int64_t all_ranks(const Job& job, const JobTask& task);

/// The machine's GPUs, unless the task keeps to the CPU.
std::span<const std::string> gpus_for(const JobTask& task, const Machine& machine);

/// A line of progress.
void tell(const JobTask& task, std::string_view news);

}  // namespace lockstep::jobs
