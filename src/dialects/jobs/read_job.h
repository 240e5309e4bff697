#pragma once

#include <vector>

#include "dialects/jobs/job.h"
#include "dialects/jobs/path_map.h"
#include "recipe/overrides.h"

namespace lockstep::jobs {

/// Whether the document is a native job or a Model-Optimizer launcher file.
bool is_job(const Node& document);

/// Reads either kind of job, or any recipe as a job of one task. Problems become findings, and
/// InputError is thrown only for a file that cannot be read or parsed at all.
Job read_job(const Path& file, const std::vector<Override>& overrides, PathMap paths);

/// The recipe of the job's one `train` task, to which overrides that name no task apply.
/// Throws InputError unless there is exactly one.
Recipe read_training_recipe(const Path& file, const std::vector<Override>& overrides,
                            Findings& findings);

}  // namespace lockstep::jobs
