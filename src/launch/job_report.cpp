#include "launch/job_report.h"

#include <algorithm>

#include "base/shell.h"
#include "base/table.h"
#include "base/text.h"
#include "launch/job_paths.h"
#include "launch/job_steps.h"
#include "recipe/finding_report.h"
#include "recipe/yaml_writer.h"

namespace lockstep::jobs {
namespace {

/// The replicas' commands, and then the task's own.
std::vector<std::string> commands_of(const Job& job, const JobTask& task) {
  std::vector<Step> steps = replica_steps(job, task);
  steps.push_back(main_step(job, task));
  std::vector<std::string> commands;
  commands.reserve(steps.size());
  for (const Step& step : steps)
    commands.push_back("lockstep " + shell_line(step.local_arguments()));
  return commands;
}

/// Users' text may have line breaks, after which a comment must begin again.
std::string as_comment(std::string_view text) {
  std::string comment = "# ";
  for (const char letter : text) {
    comment += letter == '\n' || letter == '\r' ? "\n# " : std::string(1, letter);
  }
  return comment + "\n";
}

std::string summary_of(const JobTask& task, const Outlooks& outlooks) {
  std::string text = fmt::format("{}: {} on {}", task.name, name_of(task.command),
                                 counted(task.ranks.value_or(1), "rank"));
  if (task.replicas() > 0) text += fmt::format(", with {}", counted(task.replicas(), "replica"));
  if (const auto found = outlooks.find(task.name); found != outlooks.end()) {
    text += fmt::format("; {} trained parameters, and at most {} on a rank",
                        with_commas(found->second.parameters), as_size(found->second.peak_bytes));
    if (task.replicas() > 0) {
      text +=
          fmt::format("; about {} of weights on a replica's", as_size(found->second.replica_bytes));
    }
  }
  return text;
}

}  // namespace

std::string describe_job(const Job& job, const Outlooks& outlooks) {
  std::string text = yaml_document(to_json(job)) + "\n";
  for (const JobTask& task : job.tasks) {
    text += as_comment(task.skip ? task.name + ": skipped" : summary_of(task, outlooks));
    if (task.skip) continue;
    for (const std::string& command : commands_of(job, task)) text += as_comment("  " + command);
  }
  return text;
}

std::string describe_scripts(const std::vector<Submission>& submissions) {
  std::string text;
  for (const Submission& submission : submissions) {
    // After the script's first line, so that the script of a plain recipe can be used as it is.
    const size_t first_line = submission.script.find('\n') + 1;
    text += submission.script.substr(0, first_line) +
            as_comment(shell_line(sbatch_command(submission, submissions))) +
            submission.script.substr(first_line) + "\n";
  }
  return submissions.empty() ? as_comment("Every task has finished, or is skipped.") : text;
}

std::string describe_results(const Job& job, const std::vector<TaskResult>& results) {
  using enum Table::Align;
  Table table{{left, left, left, left}, {{"Task", "Command", "Result", ""}}};
  for (size_t index = 0; const TaskResult& result : results) {
    const JobTask& task = job.tasks[index++];
    table.rows.push_back({task.name, std::string(name_of(task.command)),
                          std::string(name_of(result.state)), result.detail});
  }
  return fmt::format("{}The logs are in {}\n", to_string(table), logs_folder(job).string());
}

std::string describe_submitted(const Job& job, const std::vector<Submission>& submissions) {
  if (submissions.empty()) return "Every task has finished, or is skipped.\n";
  std::string text;
  for (const Submission& submission : submissions) {
    text += fmt::format("Submitted batch job {} for {}\n", submission.id, submission.task);
  }
  return fmt::format("{}The logs will be in {}\n", text, logs_folder(job).string());
}

Json report_of(const Job& job, const Outlooks& outlooks) {
  Json tasks = Json::array();
  for (const JobTask& task : job.tasks) {
    Json entry{{"name", task.name},
               {"skip", task.skip},
               {"ranks", task.ranks.value_or(1)},
               {"commands", commands_of(job, task)}};
    entry.update(to_json(task));
    entry["replicas"] = task.replicas();
    if (const auto found = outlooks.find(task.name); found != outlooks.end()) {
      entry["parameters"] = found->second.parameters;
      entry["peak_bytes"] = found->second.peak_bytes;
      entry["replica_bytes"] = found->second.replica_bytes;
    }
    tasks.push_back(std::move(entry));
  }
  const Findings findings = all_findings(job);
  return {{"passed", !findings.has_errors()},
          {"name", job.name},
          {"output", job.output.string()},
          {"tasks", std::move(tasks)},
          {"findings", lockstep::to_json(findings)}};
}

void add_to_report(Json& report, const std::vector<Submission>& submissions) {
  for (Json& task : report["tasks"]) {
    const auto found =
        std::ranges::find(submissions, task["name"].get<std::string>(), &Submission::task);
    if (found == submissions.end()) continue;
    task["script"] = found->script;
    task["sbatch"] = sbatch_command(*found, submissions);
    if (!found->id.empty()) task["job_id"] = found->id;
  }
}

void add_to_report(Json& report, const std::vector<TaskResult>& results) {
  report["passed"] = std::ranges::none_of(results, &TaskResult::is_failure);
  for (size_t index = 0; const TaskResult& result : results) {
    report["tasks"][index++].update({{"state", name_of(result.state)},
                                     {"detail", result.detail},
                                     {"measured", result.measured}});
  }
}

}  // namespace lockstep::jobs
