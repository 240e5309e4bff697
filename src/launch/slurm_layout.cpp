#include "launch/slurm_layout.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/text.h"
#include "comm/sockets.h"
#include "launch/job_paths.h"
#include "launch/job_resolution.h"
#include "plan/degrees.h"
#include "stream/folder.h"

namespace lockstep::jobs {
namespace {

bool uses_gpus(const JobTask& task) {
  return task.slurm.gpus_per_node > 0 && (!task.recipe || task.recipe->device != DeviceChoice::cpu);
}

void check_fit(JobTask& task, const SlurmLayout& layout) {
  if (layout.command.nodes < 1) {
    if (!task.is_set("ranks")) return;  // Choosing the ranks has reported it.
    task.findings.error("too-few-nodes", task.origin("slurm.nodes"),
                        "the replicas leave no node to the trainers; use more, or one for all");
    return;
  }
  std::vector<PlacedStep> steps = layout.replicas;
  steps.push_back(layout.command);
  for (const PlacedStep& placed : steps) {
    if (placed.step.ranks % placed.nodes == 0) continue;
    task.findings.error(
        "layout-indivisible", task.origin("slurm.nodes"),
        fmt::format("cannot spread the {} of {} evenly over {} nodes",
                    counted(placed.step.ranks, "rank"), placed.step.name, placed.nodes));
  }
  if (uses_gpus(task) && layout.tasks_per_node > task.slurm.gpus_per_node) {
    task.findings.error("too-few-gpus", task.origin("slurm.gpus_per_node"),
                        fmt::format("is {}, but a node would have {} ranks; ask for more GPUs or "
                                    "nodes, or for none with --gpus-per-node 0",
                                    task.slurm.gpus_per_node, layout.tasks_per_node));
  }
}

/// The cluster charges for what a task asks for, whether or not its ranks use it.
void check_use(JobTask& task, const SlurmLayout& layout) {
  const SlurmSettings& slurm = task.slurm;
  const bool runs_on_gpus = uses_gpus(task) && task.command != TaskCommand::prepare_text;
  int64_t ranks = layout.command.step.ranks;
  for (const PlacedStep& replica : layout.replicas) ranks += replica.step.ranks;
  const int64_t gpus = slurm.nodes * slurm.gpus_per_node;
  if (const int64_t used = runs_on_gpus ? ranks : 0; used < gpus) {
    const bool has_replica_nodes = slurm.nodes > 1 && !layout.replicas.empty();
    task.findings.add(
        {task.recipe ? Severity::warning : Severity::note, "idle-gpus",
         task.origin("slurm.gpus_per_node"),
         fmt::format("{} asks for {} and uses {}{}", task.name, counted(gpus, "GPU"), used,
                     has_replica_nodes ? "; each replica has its nodes to itself, and uses as many "
                                         "GPUs as serve.tensor and serve.expert say"
                                       : "; ask for fewer, or run more ranks on them")});
  }
  const auto asks_for_cores = [](const std::string& option) {
    return option.starts_with("--cpus-per-") || option.starts_with("--exclusive");
  };
  if (!task.recipe || std::ranges::any_of(slurm.options, asks_for_cores)) return;
  task.findings.add({runs_on_gpus ? Severity::note : Severity::warning, "default-cores",
                     task.origin("slurm.options"),
                     "asks for no cores, and most clusters then give a rank only one; add, for "
                     "example, slurm.options=[--cpus-per-task=8,--mem=0]"});
}

/// The script's steps and its trap depend on these.
void check_options(JobTask& task) {
  const std::map<std::string, std::string> ways_out{
      {"--nodes", "set slurm.nodes"},
      {"--ntasks", "set ranks"},
      {"--ntasks-per-node", "set ranks"},
      {"--gpus-per-node", "set slurm.gpus_per_node"},
      {"--signal", "set slurm.warning_seconds"},
      {"--array", "launch each run with an output of its own"}};
  for (const std::string& option : task.slurm.options) {
    const auto found = ways_out.find(option.substr(0, option.find_first_of("= ")));
    if (found == ways_out.end()) continue;
    task.findings.error("contradiction", task.origin("slurm.options"),
                        fmt::format("the script would not follow {}; {}", option, found->second));
  }
}

void check_settings_for_slurm(JobTask& task) {
  const SlurmSettings& slurm = task.slurm;
  if (slurm.segment && slurm.nodes == 1) {
    task.findings.note("no-effect", task.origin("slurm.segment"), "has no effect on one node");
  } else if (slurm.segment && slurm.nodes % *slurm.segment != 0) {
    task.findings.error("contradiction", task.origin("slurm.segment"),
                        fmt::format("{} nodes are no multiple of {}; change it, or clear it with "
                                    "{}.slurm.segment=null",
                                    slurm.nodes, *slurm.segment, task.name));
  }
  const auto limit = slurm.time ? seconds_in_time_limit(*slurm.time) : std::nullopt;
  if (limit > 0 && slurm.warning_seconds >= limit) {
    task.findings.error("contradiction", task.origin("slurm.warning_seconds"),
                        "is not within the time limit, so the task would stop at once; lower it");
  }
  if (task.replicas() == 0 || slurm.nodes == 1 || !task.recipe->is_set("serve.listen")) return;
  const std::string& address = task.recipe->serve.listen;
  if (is_loopback(address.substr(0, address.find(':')))) {
    task.findings.error("contradiction", task.recipe->origin("serve.listen"),
                        "trainers on other nodes cannot reach a loopback address; remove it");
  }
}

/// Neither an #SBATCH line nor a list of mounts has a way to write every character.
void check_spelling(const Job& job, JobTask& task) {
  const auto is_unwritable = [](unsigned char letter) {
    return std::iscntrl(letter) != 0 || letter == '\\';
  };
  for (const std::string& written : {job.name, absolute(job.output).string()}) {
    if (std::ranges::none_of(written, is_unwritable)) continue;
    task.findings.error("bad-name", {"output", {task.place.file}},
                        "Slurm cannot take a backslash or a line break in the job's name or "
                        "folder; choose another");
  }
  if (!task.slurm.container) return;
  for (const std::string& folder : mounts_of(job, task)) {
    if (folder.find_first_of(",:") == std::string::npos) continue;
    task.findings.error("bad-name", task.origin("slurm.container"),
                        fmt::format("cannot mount {}, which has a comma or a colon", folder));
  }
}

/// The folder itself, or the nearest above it that exists.
Path existing_folder(const Path& path) {
  Path folder = (absolute(path) / "").lexically_normal().parent_path();
  std::error_code unreachable;
  while (folder.has_relative_path() && !is_directory(folder, unreachable)) {
    folder = folder.parent_path();
  }
  return folder;
}

}  // namespace

SlurmLayout slurm_layout(const Job& job, const JobTask& task) {
  const bool is_one_node = task.slurm.nodes == 1;
  const bool shares_gpus = is_one_node && task.replicas() > 0 && uses_gpus(task);
  SlurmLayout layout{.tasks_per_node = 0};
  int64_t next_node = 0;
  const auto place = [&](Step step, int64_t nodes) {
    PlacedStep placed{std::move(step), next_node, nodes};
    if (shares_gpus) placed.first_gpu = layout.tasks_per_node;
    if (is_one_node) {
      layout.tasks_per_node += placed.step.ranks;
    } else if (nodes > 0) {
      layout.tasks_per_node = std::max(layout.tasks_per_node, divide_up(placed.step.ranks, nodes));
      next_node += nodes;
    }
    return placed;
  };
  for (Step& step : replica_steps(job, task)) {
    if (!is_one_node && !task.recipe->is_set("serve.listen")) {
      step.arguments.emplace_back("--listen=0.0.0.0");
    }
    layout.replicas.push_back(place(std::move(step), is_one_node ? 1 : nodes_of_a_replica(task)));
  }
  layout.command = place(main_step(job, task), task.slurm.nodes - next_node);
  return layout;
}

void check_for_slurm(Job& job) {
  for (JobTask& task : job.tasks) {
    const SlurmLayout layout = slurm_layout(job, task);
    check_fit(task, layout);
    check_use(task, layout);
    check_options(task);
    check_settings_for_slurm(task);
    check_spelling(job, task);
  }
}

std::vector<std::string> mounts_of(const Job& job, const JobTask& task) {
  std::vector<Path> paths{".", job.output};
  for (const TaskInput& input : inputs_of(task)) paths.push_back(input.path);
  for (const TaskOutput& output : outputs_of(task))
    paths.push_back(output.path.parent_path() / ".");
  if (const auto& link = task.training.export_link)
    paths.push_back(Path(*link).parent_path() / ".");
  if (task.replicas() > 0) paths.push_back(stream::stream_folder(*task.recipe));
  // In this order a folder comes directly before those inside it.
  std::set<std::string> folders;
  for (const Path& path : paths) folders.insert((existing_folder(path) / "").string());
  folders.erase("/");
  std::vector<std::string> mounts;
  for (const std::string& folder : folders) {
    if (!mounts.empty() && folder.starts_with(mounts.back() + "/")) continue;
    mounts.push_back(folder.substr(0, folder.size() - 1));
  }
  return mounts;
}

}  // namespace lockstep::jobs
