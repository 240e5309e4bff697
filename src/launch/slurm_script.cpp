#include "launch/slurm_script.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/shell.h"
#include "launch/job_paths.h"
#include "launch/slurm_layout.h"
#include "recipe/yaml_writer.h"

namespace lockstep::jobs {
namespace {

constexpr int64_t kUsualWarningSeconds = 300;

constexpr std::string_view kRendezvous = R"bash(
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
hosts() { local IFS=,; echo "${nodes[*]:$1:$2}"; }
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID * 101 % 11000))}
export SLURM_EXPORT_ENV=ALL
# Since Slurm 22.05 srun does not inherit this.
if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK; fi
)bash";

constexpr std::string_view kGpuShares =
    R"bash(IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 $((gpus_per_node - 1)))}"
gpus() { local IFS=,; echo "${devices[*]:$1:$2}"; }
)bash";

// srun passes SIGUSR1 on to its tasks. Ranks that stop at it exit with a status other than 0.
constexpr std::string_view kRequeue = R"bash(
# Near the time limit the ranks are told to save and stop, and the task resumes from there.
requeue() {
  trap '' USR1
  echo "the time limit is near"
  if [ -n "${step:-}" ]; then
    kill -USR1 "$step" || true
    if wait "$step"; then
      conclude
      exit
    fi
  fi
  if [ "${SLURM_RESTART_COUNT:-0}" -lt "$requeues" ]; then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "not requeued: the limit is $requeues times"
  fi
  exit 1
}
trap requeue USR1
)bash";

constexpr std::string_view kWarnOnly = R"bash(
trap 'echo "the time limit is near; if the task does not finish, give it more time"' USR1
)bash";

constexpr std::string_view kReplicaKeeping = R"bash(
# ANNOUNCEMENT LOG COMMAND...: runs a replica, and again whenever it dies.
keepers=() announcements=()
keep_serving() {
  local announcement=$1 log=$2
  shift 2
  rm -f -- "$announcement"
  for ((start = 0; start <= restarts; start++)); do
    "$@" >>"$log" 2>&1 || true
    rm -f -- "$announcement"
    echo "a replica has ended; see $log"
  done &
  keepers+=($!) announcements+=("$announcement")
}
# Slurm ends the replicas' steps with the script.
trap 'kill "${keepers[@]}" || true; rm -f -- "${announcements[@]}"' EXIT
)bash";

constexpr std::string_view kReplicaWaiting = R"bash(
for index in "${!keepers[@]}"; do
  until [ -e "${announcements[index]}" ]; do
    if ! kill -0 "${keepers[index]}" || [ "$SECONDS" -ge "$ready_seconds" ]; then
      echo "replica-$index was not ready after $SECONDS s"
      exit 1
    fi
    sleep 0.5
  done
done
)bash";

/// sbatch reads its lines with rules of its own: quotes group, and a backslash escapes.
std::string directive(const std::string& option) {
  if (shell_word(option) == option) return fmt::format("#SBATCH {}\n", option);
  const size_t value = option.find('=') + 1;  // 0 if it has none.
  std::string quoted;
  for (const char letter : option.substr(value)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return fmt::format("#SBATCH {}\"{}\"\n", option.substr(0, value), quoted);
}

/// In the name of Slurm's log, % begins a pattern.
std::string without_patterns(const Path& path) {
  std::string name;
  for (const char letter : path.string()) name.append(letter == '%' ? 2 : 1, letter);
  return name;
}

int64_t warning_seconds(const SlurmSettings& slurm) {
  const int64_t limit = slurm.time ? seconds_in_time_limit(*slurm.time).value_or(0) : 0;
  return slurm.warning_seconds.value_or(
      limit > 0 ? std::clamp<int64_t>(limit / 4, 1, kUsualWarningSeconds) : kUsualWarningSeconds);
}

class ScriptWriter {
 public:
  ScriptWriter(const Job& job, const JobTask& task, Path program)
      : job_(job), task_(task), program_(std::move(program)), layout_(slurm_layout(job, task)) {}

  std::string write() {
    line("#!/bin/bash");
    for (const std::string& option : sbatch_options(job_, task_)) text_ += directive(option);
    add_setting_up();
    text_ += kRendezvous;
    if (layout_.command.first_gpu) {
      line("gpus_per_node={}", task_.slurm.gpus_per_node);
      text_ += kGpuShares;
    }
    add_conclusion();
    text_ += resumes() ? kRequeue : kWarnOnly;
    if (!layout_.replicas.empty()) add_replicas();
    add_command();
    return std::move(text_);
  }

 private:
  bool resumes() const { return task_.recipe.has_value(); }
  Path task_file() const { return launch_folder(job_) / (task_.name + ".job.yaml"); }

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  /// No line of the YAML can be the end mark: each has a colon or begins with spaces.
  void add_file(const Path& path, const Json& content) {
    line("cat >{} <<'END'\n{}END", shell_word(path.string()), yaml_document(content));
  }

  void add_setting_up() {
    line("set -euo pipefail");
    line(R"(trap 'echo "failed with status $?; see {}.log beside this file"' ERR)", task_.name);
    line("cd {}", shell_word(std::filesystem::current_path().string()));
    line("mkdir -p -- {}", shell_line({launch_folder(job_), logs_folder(job_)}));
    Json alone = to_json(Job{.name = job_.name, .output = job_.output, .tasks = {task_}});
    Json& keys = alone["tasks"][task_.name];
    keys.erase("slurm");
    if (task_.recipe) {
      add_file(recipe_file(job_, task_), keys["recipe"]);
      keys["recipe"] = recipe_file(job_, task_).string();
    }
    add_file(task_file(), alone);
    for (const auto& [name, value] : task_.environment)
      line("export {}={}", name, shell_word(value));
    if (resumes()) line("requeues={}", task_.slurm.requeues);
  }

  /// What follows srun's own options, up to the program.
  std::vector<std::string> container_words() const {
    if (!task_.slurm.container) return {};
    const std::string& image = *task_.slurm.container;
    const std::string folder = std::filesystem::current_path();
    std::vector<std::string> mounts = mounts_of(job_, task_);
    for (std::string& mount : mounts) mount = fmt::format("{0}:{0}", mount);
    const std::string all_mounts = fmt::format("{}", fmt::join(mounts, ","));
    if (!image.ends_with(".sif")) {
      return {"--container-image=" + image, "--container-mounts=" + all_mounts,
              "--container-workdir=" + folder};
    }
    std::vector<std::string> words{"apptainer", "exec", "--bind=" + all_mounts, "--pwd=" + folder};
    if (task_.slurm.gpus_per_node > 0) words.emplace_back("--nv");
    words.push_back(absolute(Path(image)));
    return words;
  }

  std::string srun(const PlacedStep& placed, int64_t port_offset) const {
    const std::string port = port_offset > 0 ? fmt::format("$((port + {}))", port_offset) : "$port";
    const Step& step = placed.step;
    std::string text = fmt::format(
        "env MASTER_ADDR=\"${{nodes[{0}]}}\" MASTER_PORT={1} \\\n"
        "  srun --overlap --kill-on-bad-exit=1 --nodelist=\"$(hosts {0} {2})\" --nodes={2} "
        "--ntasks={3} --ntasks-per-node={4} \\\n  ",
        placed.first_node, port, placed.nodes, step.ranks,
        step.ranks / std::max<int64_t>(placed.nodes, 1));
    if (task_.slurm.container) text += shell_line(container_words()) + " \\\n  ";
    if (placed.first_gpu) {
      text +=
          fmt::format("env CUDA_VISIBLE_DEVICES=\"$(gpus {} {})\" ", *placed.first_gpu, step.ranks);
    }
    return fmt::format("{}{} {}", text,
                       task_.slurm.container ? "lockstep" : shell_word(program_.string()),
                       shell_line(step.arguments));
  }

  void add_replicas() {
    line("\nrestarts={} ready_seconds={}", task_.training.restarts, task_.training.ready_seconds);
    text_ += kReplicaKeeping;
    for (int64_t index = 0; const PlacedStep& placed : layout_.replicas) {
      line("keep_serving {} \\\n  {}", shell_line({*placed.step.announcement, placed.step.log}),
           srun(placed, ++index));
    }
    text_ += kReplicaWaiting;
  }

  void add_command() {
    const Step& step = layout_.command.step;
    const std::string log = shell_word(step.log.string());
    const std::string output =
        step.result ? fmt::format(">{} 2>>{}", shell_word(step.result->string()), log)
                    : fmt::format(">>{} 2>&1", log);
    if (resumes()) {
      line("\n# A trap runs only between commands, or during `wait`.");
      line("{} {} &\nstep=$!\nwait \"$step\"\ntrap '' USR1", srun(layout_.command, 0), output);
    } else {
      line("\n{} {}", srun(layout_.command, 0), output);
    }
    line("conclude");
  }

  void add_conclusion() {
    const Step conclusion{.arguments = {"launch", "--conclude", "--", task_file()}};
    line("\n# Records that the task has finished, and holds it to its limits.");
    line("conclude() {{\n  {}\n}}", srun({conclusion, layout_.command.first_node}, 0));
  }

  const Job& job_;
  const JobTask& task_;
  Path program_;
  SlurmLayout layout_;
  std::string text_;
};

}  // namespace

std::vector<std::string> sbatch_options(const Job& job, const JobTask& task) {
  const SlurmSettings& slurm = task.slurm;
  std::vector<std::string> options;
  const auto add = [&](std::string_view name, const auto& value) {
    options.push_back(fmt::format("--{}={}", name, value));
  };
  add("job-name", fmt::format("{}.{}", job.name, task.name));
  add("nodes", slurm.nodes);
  add("ntasks-per-node", slurm_layout(job, task).tasks_per_node);
  if (slurm.gpus_per_node > 0) add("gpus-per-node", slurm.gpus_per_node);
  if (slurm.partition) add("partition", *slurm.partition);
  if (slurm.account) add("account", *slurm.account);
  if (slurm.qos) add("qos", *slurm.qos);
  if (slurm.time) add("time", *slurm.time);
  if (slurm.segment && slurm.nodes > 1) add("segment", *slurm.segment);
  add("output", without_patterns(absolute(slurm_log(job, task))));
  add("open-mode", "append");
  add("signal", fmt::format("B:USR1@{}", warning_seconds(slurm)));
  options.emplace_back(slurm.requeues > 0 ? "--requeue" : "--no-requeue");
  options.insert(options.end(), slurm.options.begin(), slurm.options.end());
  return options;
}

std::string slurm_script(const Job& job, const JobTask& task, const Path& program) {
  return ScriptWriter(job, task, program).write();
}

Path slurm_log(const Job& job, const JobTask& task) {
  return logs_folder(job) / (task.name + ".slurm.log");
}

}  // namespace lockstep::jobs
