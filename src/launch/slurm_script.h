#pragma once

#include <string>
#include <vector>

#include "dialects/jobs/job.h"

namespace lockstep::jobs {

/// The task as an sbatch script, which carries its recipe and needs no other file of the launch.
/// `program` is the lockstep that it starts; in a container that is the image's own.
std::string slurm_script(const Job& job, const JobTask& task, const Path& program);

/// What the script's #SBATCH lines say.
std::vector<std::string> sbatch_options(const Job& job, const JobTask& task);

/// Where Slurm puts what the script itself prints.
Path slurm_log(const Job& job, const JobTask& task);

}  // namespace lockstep::jobs
