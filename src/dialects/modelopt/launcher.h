#pragma once

#include <vector>

#include "dialects/jobs/job.h"
#include "dialects/jobs/path_map.h"
#include "recipe/overrides.h"

namespace lockstep::modelopt {

/// Whether the document is a job for Model-Optimizer's launcher.
bool is_launcher_file(const Node& document);

/// Fills the job with the commands that stand for the file's scripts.
void read_launcher_file(jobs::Job& job, Node document, const Path& file,
                        const std::vector<Override>& overrides, jobs::PathMap& paths);

}  // namespace lockstep::modelopt
