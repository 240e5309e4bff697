#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "check/report.h"
#include "cli/commands.h"
#include "comm/rank_environment.h"
#include "dialects/jobs/read_job.h"
#include "launch/job_report.h"
#include "launch/job_resolution.h"
#include "launch/local_job.h"
#include "launch/program.h"
#include "launch/slurm_layout.h"
#include "recipe/scalar.h"

namespace lockstep {
namespace {

/// A flag that stands for one of the job's shared keys.
struct JobKeyFlag {
  const char* flag;
  const char* key;
  const char* help;
  bool needs_slurm = true;
  std::optional<std::string> value;
};

struct LaunchFlags {
  std::string job;
  std::vector<std::string> overrides;
  std::vector<std::string> maps;
  bool dry_run = false;
  bool slurm = false;
  bool json = false;
  bool conclude = false;
  std::vector<JobKeyFlag> keys{
      {"--ranks", "ranks", "Trainers of each training task", false},
      {"--replicas", "replicas", "Replicas of each streamed task", false},
      {"--nodes", "slurm.nodes", "Nodes of each training task, its replicas' included"},
      {"--gpus-per-node", "slurm.gpus_per_node", "A rank runs on each; 0 asks for none"},
      {"--partition", "slurm.partition", "Slurm's partition"},
      {"--account", "slurm.account", "Slurm's account"},
      {"--time", "slurm.time", "Each task's time limit, such as 04:00:00"},
      {"--container", "slurm.container", "An image with lockstep, for Pyxis, or a .sif file"}};
};

jobs::Job read_flagged_job(const LaunchFlags& flags) {
  Findings findings;
  std::vector<Override> overrides = parse_overrides(flags.overrides, findings);
  for (const JobKeyFlag& key : flags.keys) {
    if (!key.value) continue;
    Node value{.origin = {key.flag, {kCommandLine}}};
    assign_typed(value, *key.value);
    if (value.kind == Node::Kind::null) assign_text(value, *key.value);
    overrides.push_back({key.key, std::move(value)});
  }
  findings.throw_if_errors<InputError>();
  jobs::Job job = jobs::read_job(flags.job, overrides, jobs::PathMap(flags.maps));
  jobs::resolve(job);
  return job;
}

/// The last command of a Slurm script, whose job has one task.
int conclude_in_slurm(const jobs::Job& job) {
  all_findings(job).throw_if_errors<InputError>();
  const std::vector results{conclude(job, job.tasks.front())};
  fmt::print("{}", describe_results(job, results));
  return results.front().is_failure() ? 1 : 0;
}

int show_dry_run(const LaunchFlags& flags, const jobs::Job& job, const jobs::Outlooks& outlooks) {
  const Findings findings = all_findings(job);
  std::vector<jobs::Submission> submissions;
  if (flags.slurm && !findings.has_errors()) {
    submissions = plan_submissions(job, this_program());
  }
  if (flags.json) {
    Json report = report_of(job, outlooks);
    add_to_report(report, submissions);
    print_json(report);
  } else if (flags.slurm) {
    if (!findings.has_errors()) fmt::print("{}", describe_scripts(submissions));
    std::fflush(stdout);
    fmt::print(stderr, "{}", describe_findings(findings));
  } else {
    fmt::print("{}\n{}", describe_job(job, outlooks), describe_findings(findings));
  }
  return findings.has_errors() ? 1 : 0;
}

/// Shows what deserves a look before the cluster's time is spent, or throws the errors.
void refuse_or_warn(const Findings& findings, bool is_unreadable) {
  const auto is_of_input = [](const Finding& finding) {
    return finding.code == jobs::kAbsentInput || finding.code == "bad-data";
  };
  if (is_unreadable || std::ranges::any_of(findings.all(), is_of_input)) {
    findings.throw_if_errors<InputError>();
  }
  findings.throw_if_errors<Error>();
  for (const Finding& finding : findings.all()) {
    if (finding.severity == Severity::warning) fmt::print(stderr, "{}\n", to_string(finding));
  }
  if (const int64_t notes = findings.count(Severity::note); notes > 0) {
    fmt::print(stderr, "--dry-run also shows {}\n", counted(notes, "note"));
  }
}

int launch(const LaunchFlags& flags) {
  if (rank_environment()) {
    throw InputError("launch starts the ranks itself; run it once, and not under srun or torchrun");
  }
  jobs::Job job = read_flagged_job(flags);
  if (flags.conclude) return conclude_in_slurm(job);
  const bool is_unreadable = all_findings(job).has_errors();
  const jobs::Outlooks outlooks =
      check_job(job, flags.dry_run ? Severity::warning : Severity::error);
  if (flags.slurm) check_for_slurm(job);
  if (flags.dry_run) return show_dry_run(flags, job, outlooks);

  const jobs::Machine machine = jobs::this_machine();
  if (!flags.slurm) check_for_machine(job, machine);
  refuse_or_warn(all_findings(job), is_unreadable);
  Json report = report_of(job, outlooks);
  std::string text;
  if (flags.slurm) {
    std::vector<jobs::Submission> submissions = plan_submissions(job, machine.program);
    submit(job, submissions);
    add_to_report(report, submissions);
    text = describe_submitted(job, submissions);
  } else {
    const std::vector<jobs::TaskResult> results = run_locally(job, machine);
    add_to_report(report, results);
    text = describe_results(job, results);
  }
  if (flags.json) {
    print_json(report);
  } else {
    fmt::print("{}", text);
  }
  return report["passed"].get<bool>() ? 0 : 1;
}

}  // namespace

void add_launch_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command =
      app.add_subcommand("launch", "Run a job of ordered tasks, on this machine or through Slurm");
  command->footer(
      "Example: lockstep launch recipes/streamed-draft-job.yaml data.inputs=chats.jsonl --dry-run");
  const auto flags = std::make_shared<LaunchFlags>();
  command->add_option("JOB", flags->job, "A native job, Model-Optimizer's, or any training recipe")
      ->required();
  command->add_option("OVERRIDES", flags->overrides, "TASK.key=value, where the value is YAML");
  command->add_option("--map", flags->maps, "FROM=TO rewrites the paths that begin with FROM")
      ->allow_extra_args(false);
  command->add_flag("--dry-run", flags->dry_run, "Print the resolved job and check it");
  command->add_flag("--json", flags->json, "Print the result as JSON");
  CLI::Option* slurm = command->add_flag("--slurm", flags->slurm, "Submit each task with sbatch");
  for (JobKeyFlag& key : flags->keys) {
    CLI::Option* option = command->add_option(key.flag, key.value, key.help)->type_name("VALUE");
    if (key.needs_slurm) option->needs(slurm);
  }
  command->add_flag("--conclude", flags->conclude)->group("");
  command->callback([flags, &invocation] { invocation.status = launch(*flags); });
}

}  // namespace lockstep
