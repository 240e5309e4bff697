#pragma once

#include <string>
#include <vector>

#include "dialects/jobs/job.h"
#include "recipe/sources.h"

// What a task reads and writes.

namespace lockstep::jobs {

struct TaskInput {
  /// Nothing about a run can be checked without its models; the rest is data.
  enum class Kind : uint8_t { model, data };

  Kind kind = Kind::data;
  Path path;
  Origin origin;
};

struct TaskOutput {
  Path path;
  Origin origin;
};

/// The files and folders; names on the Hub are left out.
std::vector<TaskInput> inputs_of(const JobTask& task);

/// What is there once the task has finished.
std::vector<TaskOutput> outputs_of(const JobTask& task);

bool is_same_path(const Path& one, const Path& other);

/// Whether the task makes this path, or the folder that has it.
bool makes(const JobTask& task, const Path& path);

/// The first task that makes it, or null.
const JobTask* maker_of(const Job& job, const Path& path);

/// Whether it has the form of a name on the Hub, and is no path here.
bool is_hub_name(const std::string& name);

inline Path logs_folder(const Job& job) { return job.output / "logs"; }
/// For the resolved job, its recipes and scripts, and the records of finished tasks.
inline Path launch_folder(const Job& job) { return job.output / "launch"; }

}  // namespace lockstep::jobs
