#pragma once

#include <string>

#include "dialects/jobs/job.h"

// What follows a task's command, and what lets a second launch pass over it.

namespace lockstep::jobs {

struct TaskResult {
  enum class State : uint8_t { skipped, not_run, finished_before, finished, failed, interrupted };

  State state = State::not_run;
  std::string detail;              ///< What was measured, or what went wrong.
  Json measured = Json::object();  ///< `loss` and `accuracy`, or the result of `generate`.

  bool is_failure() const { return state == State::failed || state == State::interrupted; }
};

std::string_view name_of(TaskResult::State state);

/// Whether the task has finished with these settings, and its inputs and outputs are as they were.
bool has_finished(const Job& job, const JobTask& task);

/// Holds what a finished task has left to the task's limits.
TaskResult assess(const Job& job, const JobTask& task);

/// After the task's command has succeeded: records that, links the export, and assesses it.
TaskResult conclude(const Job& job, const JobTask& task);

}  // namespace lockstep::jobs
