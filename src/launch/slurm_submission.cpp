#include "launch/slurm_submission.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "launch/job_paths.h"
#include "launch/job_record.h"
#include "launch/logged_process.h"
#include "launch/slurm_script.h"
#include "recipe/yaml_writer.h"

namespace lockstep::jobs {
namespace {

constexpr int kSubmittedVersion = 1;

/// What the program has to say besides goes to standard error.
std::string output_of_slurm(const std::vector<std::string>& arguments) {
  const TemporaryFolder folder;
  const Path answer = folder.path() / "answer";
  const Descriptor file = open_for_child(answer, O_WRONLY | O_CREAT);
  const ExitStatus status =
      Process({.arguments = arguments, .descriptors = {{STDOUT_FILENO, file.number()}}}).wait();
  if (!status.succeeded()) throw Error("{} {}", arguments.front(), to_string(status));
  return read_file(answer);
}

/// The job's id.
std::string run_sbatch(const std::vector<std::string>& arguments) {
  // "ID" or "ID;CLUSTER", after whatever the site's own filters print.
  std::string text = output_of_slurm(arguments);
  text.erase(text.find_last_not_of('\n') + 1);
  text.erase(0, text.rfind('\n') + 1);
  std::string id = text.substr(0, text.find(';'));
  if (id.empty() || id.find_first_not_of("0123456789") != std::string::npos) {
    throw Error("sbatch answered '{}', which is no job's id", text);
  }
  return id;
}

std::string cancel_submitted(const std::vector<Submission>& submissions) {
  std::vector<std::string> ids;
  for (const Submission& submission : submissions) {
    if (!submission.id.empty()) ids.push_back(submission.id);
  }
  if (ids.empty()) return "nothing was submitted";
  Command command{.arguments = ids};
  command.arguments.insert(command.arguments.begin(), "scancel");
  return fmt::format("the tasks before it, jobs {}, {} cancelled", fmt::join(ids, ", "),
                     Process(command).wait().succeeded() ? "were" : "could not be");
}

/// sbatch lets a variable such as SBATCH_PARTITION beat the script, but not its command line.
bool has_sbatch_variables() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("SBATCH_")) return true;
  }
  return false;
}

/// The format's version, and then the ids of the last submission.
Path submitted_file(const Job& job) { return launch_folder(job) / "submitted"; }

void refuse_while_queued(const Job& job) {
  if (!exists(submitted_file(job))) return;
  std::istringstream stored(read_file(submitted_file(job)));
  int version = 0;
  if (!(stored >> version) || version != kSubmittedVersion) {
    throw InputError("{} is not of version {}; remove it once the job has left the queue",
                     submitted_file(job).string(), kSubmittedVersion);
  }
  const std::set<std::string> submitted(std::istream_iterator<std::string>(stored), {});
  std::istringstream queue(
      output_of_slurm({"squeue", "--noheader", "--all", "--me", "--format=%i"}));
  std::vector<std::string> left;
  for (std::string id; queue >> id;) {
    if (submitted.contains(id)) left.push_back(id);
  }
  if (left.empty()) return;
  throw Error(
      "Slurm still has tasks that write {}; wait for them, choose another output, or end them "
      "with `scancel {}`",
      job.output.string(), fmt::join(left, " "));
}

}  // namespace

std::vector<Submission> plan_submissions(const Job& job, const Path& program) {
  std::vector<Submission> submissions;
  // A task that may fail also ends when it is cancelled, so the last that may not counts too.
  std::optional<std::string> must_succeed;
  for (const JobTask& task : job.tasks) {
    if (task.skip) continue;
    if (submissions.empty() && has_finished(job, task) && !assess(job, task).is_failure()) continue;
    Submission next{.task = task.name,
                    .file = launch_folder(job) / (task.name + ".sbatch"),
                    .script = slurm_script(job, task, program)};
    if (has_sbatch_variables()) next.options = sbatch_options(job, task);
    if (must_succeed) next.waits_for.emplace_back("afterok", *must_succeed);
    if (!submissions.empty() && submissions.back().task != must_succeed) {
      next.waits_for.emplace_back("afterany", submissions.back().task);
    }
    if (!task.allow_to_fail) must_succeed = task.name;
    submissions.push_back(std::move(next));
  }
  return submissions;
}

std::vector<std::string> sbatch_command(const Submission& submission,
                                        const std::vector<Submission>& all) {
  std::vector<std::string> dependencies;
  for (const auto& [kind, task] : submission.waits_for) {
    const std::string& id = std::ranges::find(all, task, &Submission::task)->id;
    dependencies.push_back(fmt::format("{}:{}", kind, id.empty() ? fmt::format("<{}>", task) : id));
  }
  std::vector<std::string> words{"sbatch", "--parsable"};
  words.insert(words.end(), submission.options.begin(), submission.options.end());
  if (!dependencies.empty()) {
    words.push_back(fmt::format("--dependency={}", fmt::join(dependencies, ",")));
    words.emplace_back("--kill-on-invalid-dep=yes");
  }
  words.push_back(absolute(submission.file));
  return words;
}

void submit(const Job& job, std::vector<Submission>& submissions) {
  refuse_while_queued(job);
  create_directories(logs_folder(job));
  write_atomically(launch_folder(job) / "job.yaml", yaml_document(to_json(job)));
  for (const JobTask& task : job.tasks) {
    const bool is_left_out = std::ranges::count(submissions, task.name, &Submission::task) == 0;
    if (is_left_out && !task.skip) conclude(job, task);
  }
  std::string submitted = std::to_string(kSubmittedVersion);
  for (Submission& submission : submissions) {
    try {
      write_atomically(submission.file, submission.script);
      submission.id = run_sbatch(sbatch_command(submission, submissions));
      submitted += " " + submission.id;
      write_atomically(submitted_file(job), submitted + "\n");
    } catch (const Error& error) {
      throw Error("cannot submit {}: {}; {}", submission.file.string(), error.what(),
                  cancel_submitted(submissions));
    }
  }
}

}  // namespace lockstep::jobs
