#include "launch/local_job.h"

#include <ATen/Context.h>

#include <cstdlib>
#include <ranges>
#include <system_error>

#include "base/error.h"
#include "launch/job_paths.h"
#include "launch/job_steps.h"
#include "launch/local_task.h"
#include "launch/program.h"
#include "recipe/yaml_writer.h"

namespace lockstep::jobs {
namespace {

using State = TaskResult::State;

/// A second launcher would take the first one's replicas for stale.
Descriptor claim_job(const Job& job) {
  const Path file = launch_folder(job) / ".lock";
  Claim claim = try_to_lock(file);
  if (claim.is_held_elsewhere) {
    throw Error("another launch is using {}; wait for it, or choose another output",
                job.output.string());
  }
  if (!claim.why_unlocked.empty()) {
    fmt::print(stderr, "warning: cannot lock {} ({}), so nothing stops a second launch\n",
               file.string(), claim.why_unlocked);
  }
  return std::move(claim.descriptor);
}

TaskResult run_or_pass_over(const Job& job, const JobTask& task, const Machine& machine,
                            SignalQueue& signals) {
  if (has_finished(job, task)) {
    TaskResult result = conclude(job, task);
    if (!result.is_failure()) result.state = State::finished_before;
    return result;
  }
  if (task.recipe)
    write_atomically(recipe_file(job, task), yaml_document(written_keys(*task.recipe)));
  TaskResult result = run_task(job, task, machine, signals);
  return result.is_failure() ? result : conclude(job, task);
}

}  // namespace

Machine this_machine() {
  Machine machine{this_program()};
  const size_t count = at::hasCUDA() ? at::getNumGPUs() : 0;
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    for (const auto name : std::views::split(std::string_view(visible), ',')) {
      if (machine.gpus.size() < count) machine.gpus.emplace_back(name.begin(), name.end());
    }
  }
  while (machine.gpus.size() < count) machine.gpus.push_back(std::to_string(machine.gpus.size()));
  return machine;
}

void check_for_machine(Job& job, const Machine& machine) {
  for (JobTask& task : job.tasks) {
    const int64_t gpus = std::ssize(gpus_for(task, machine));
    const int64_t ranks = all_ranks(job, task);
    if (gpus == 0 || ranks <= gpus) continue;
    task.findings.error("too-few-gpus", task.origin("ranks"),
                        fmt::format("the task's {} ranks, with those of its replicas, need a GPU "
                                    "each, and this machine has {}; use fewer, or --slurm",
                                    ranks, gpus));
  }
}

std::vector<TaskResult> run_locally(const Job& job, const Machine& machine) {
  const Descriptor claim = claim_job(job);
  const Path resolved = launch_folder(job) / "job.yaml";
  const auto comes_from_there = [&](const JobTask& task) {
    return is_same_path(task.place.file, resolved);
  };
  if (std::ranges::none_of(job.tasks, comes_from_there)) {
    write_atomically(resolved, yaml_document(to_json(job)));
  }
  SignalQueue signals;
  std::vector<TaskResult> results;
  bool goes_on = true;
  for (const JobTask& task : job.tasks) {
    if (task.skip || !goes_on) {
      results.push_back({task.skip ? State::skipped : State::not_run});
      continue;
    }
    const TaskResult& result = results.emplace_back(run_or_pass_over(job, task, machine, signals));
    tell(task, result.detail.empty() ? std::string(name_of(result.state))
                                     : fmt::format("{}: {}", name_of(result.state), result.detail));
    goes_on = !result.is_failure() || (result.state == State::failed && task.allow_to_fail);
  }
  return results;
}

}  // namespace lockstep::jobs
