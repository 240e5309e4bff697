#pragma once

#include <string>
#include <vector>

#include "dialects/jobs/job.h"
#include "recipe/overrides.h"
#include "recipe/schema.h"

// A task's own keys, as opposed to those of its recipe.

namespace lockstep::jobs {

constexpr int64_t kJobVersion = 1;

/// The names of the members of TaskCommand, in order.
const std::vector<std::string>& command_names();

bool has_recipe(TaskCommand command);

/// The keys that the task's command has. The task must outlive the result.
std::vector<Setting> schema_of(JobTask& task);

/// Whether the override is one of the job's that its tasks share: `slurm.…`, `ranks`, `replicas`.
bool is_shared_key(const std::string& key);

/// The overrides inside `section`, without that part of their keys.
std::vector<Override> overrides_within(const std::string& section,
                                       const std::vector<Override>& overrides);

/// Lays the job's shared overrides and then the task's own over its keys. Returns those of `own`
/// that are meant for its recipe.
std::vector<Override> override_task(TaskCommand command, Node& keys,
                                    const std::vector<Override>& of_job,
                                    const std::vector<Override>& own);

/// Reads the keys into the task. Problems become its findings, and leave defaults.
void bind_task(const Node& keys, JobTask& task);

}  // namespace lockstep::jobs
