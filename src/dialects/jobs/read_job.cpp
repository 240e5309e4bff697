#include "dialects/jobs/read_job.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "dialects/jobs/job_keys.h"
#include "dialects/jobs/task_keys.h"
#include "dialects/modelopt/launcher.h"
#include "dialects/read.h"
#include "recipe/load.h"
#include "recipe/variables.h"
#include "recipe/yaml.h"

namespace lockstep::jobs {
namespace {

/// Stands for the job's folder at the beginning of a path.
constexpr const char* kOutputMark = "<output>";

/// What every task of a native job is read with.
struct NativeJob {
  Path file;
  Node shared_keys{.kind = Node::Kind::map};
  std::vector<Override> overrides;
};

/// A name becomes part of overrides and of files' names.
bool is_task_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  return !name.empty() && std::ranges::all_of(name, is_allowed) && !is_shared_key(name) &&
         name != "name" && name != "output";
}

Recipe read_recipe_of(JobTask& task, Node recipe, const Path& file,
                      const std::vector<Override>& overrides, PathMap& paths) {
  if (recipe.kind != Node::Kind::scalar) {
    Recipe read = load_recipe(std::move(recipe), file, overrides, task.findings);
    if (!read.is_set("output")) read.output = Path(kOutputMark) / task.name;
    return read;
  }
  expand_variables(recipe, task.findings);
  const Path path = paths.rewritten(spelling(recipe));
  try {
    Node document = read_yaml_file(path, task.findings);
    if (is_job(document)) throw InputError("{} is a job, not a recipe", path.string());
    return read_recipe(std::move(document), path, overrides, task.findings);
  } catch (const InputError& error) {
    throw InputError("{}: {}: {}", to_string(recipe.origin.place), recipe.origin.key, error.what());
  }
}

JobTask read_native_task(Node keys, const NativeJob& job, PathMap& paths) {
  JobTask task{.name = keys.key, .place = keys.origin.place};
  if (keys.kind != Node::Kind::map || !is_task_name(task.name)) {
    throw InputError(
        "{}: a task is a map under a name of letters, digits, _ and -, which no key of the job has",
        to_string(task.place));
  }
  std::vector<Override> own = overrides_within(task.name, job.overrides);
  std::erase_if(own, [&](const Override& change) {
    const bool is_structure = change.key == "run" || is_within(change.key, "recipe");
    if (is_structure) keys.put(change.key, change.value);
    return is_structure;
  });
  task.command = read_key(keys, "run", choice<TaskCommand>(command_names()), task.findings)
                     .value_or(TaskCommand::train);
  keys.erase("run");
  Node recipe;
  if (has_recipe(task.command) && keys.has("recipe")) {
    recipe = *keys.find("recipe");
    keys.erase("recipe");
  }
  expand_variables(keys, task.findings);
  Node shared = job.shared_keys;
  if (task.command != TaskCommand::train) shared.erase("slurm.nodes");
  keys = merged(std::move(shared), keys);

  const std::vector<Override> of_recipe = override_task(task.command, keys, job.overrides, own);
  bind_task(keys, task);
  if (has_recipe(task.command)) {
    task.recipe = read_recipe_of(task, std::move(recipe), job.file, of_recipe, paths);
  }
  if (task.command == TaskCommand::prepare_text && !task.text.output) {
    task.text.output = Path(kOutputMark) / task.name;
  }
  return task;
}

void read_native_job(Job& job, Node document, NativeJob native, PathMap& paths) {
  const Node tasks = *document.find("tasks");
  if (tasks.kind != Node::Kind::map || tasks.children.empty()) {
    throw InputError("{}: tasks: expected a map from names to tasks, in the order that they run",
                     to_string(tasks.origin.place));
  }
  document.erase("tasks");
  report_unknown_keys(document, {"version", "name", "output", "slurm", "tasks"}, job.findings);
  read_key(document, "version", whole(1, kJobVersion), job.findings);
  expand_variables(document, job.findings);
  for (const auto& [key, value] : native.overrides) {
    if (key == "name" || key == "output") document.put(key, value);
  }
  name_job(job, document, "name", native.file);
  job.output = paths.rewritten(job.output);
  paths.add_default(kOutputMark, job.output);
  if (const Node* slurm = document.find_value("slurm")) native.shared_keys.put(*slurm);
  for (const Node& keys : tasks.children) {
    paths.rewrite(job.tasks.emplace_back(read_native_task(keys, native, paths)));
  }
  report_stray_overrides(job, native.overrides, {"name", "output", "slurm"});
}

void read_recipe_as_job(Job& job, Node document, const Path& file,
                        const std::vector<Override>& overrides, PathMap& paths) {
  JobTask& task = job.tasks.emplace_back(JobTask{.name = "train", .place = {file.string()}});
  Node keys{.kind = Node::Kind::map};
  const std::vector<Override> of_recipe = override_task(task.command, keys, {}, overrides);
  bind_task(keys, task);
  task.recipe = read_recipe(std::move(document), file, of_recipe, task.findings);
  paths.rewrite(task);
  job.name = file.stem();
  job.output = task.recipe->output;
}

const JobTask& only_training_task(const Job& job, const Path& file) {
  const auto trains = [](const JobTask& task) {
    return task.command == TaskCommand::train && !task.skip;
  };
  const auto count = std::ranges::count_if(job.tasks, trains);
  if (count != 1) {
    throw InputError("{0} is a job with {1}; use `lockstep launch {0}`, with --dry-run to check it",
                     file.string(), counted(count, "training task"));
  }
  return *std::ranges::find_if(job.tasks, trains);
}

}  // namespace

bool is_job(const Node& document) {
  return document.has("tasks") || modelopt::is_launcher_file(document);
}

Job read_job(const Path& file, const std::vector<Override>& overrides, PathMap paths) {
  Job job;
  Node document = read_yaml_file(file, job.findings);
  if (modelopt::is_launcher_file(document)) {
    modelopt::read_launcher_file(job, std::move(document), file, overrides, paths);
  } else if (is_job(document)) {
    read_native_job(job, std::move(document), {.file = file, .overrides = overrides}, paths);
  } else {
    read_recipe_as_job(job, std::move(document), file, overrides, paths);
  }
  paths.report_unused(job.findings);
  return job;
}

Recipe read_training_recipe(const Path& file, const std::vector<Override>& overrides,
                            Findings& findings) {
  // The first reading finds the task, and the overrides that mean nothing to the job itself.
  const Job unnamed = read_job(file, overrides, {});
  const std::string name = only_training_task(unnamed, file).name;
  std::vector<Override> named = overrides;
  for (Override& change : named) {
    const auto is_about_it = [&](const Finding& finding) {
      return finding.code == "unknown-key" && finding.origin.key == change.key;
    };
    if (change.key == "output" || std::ranges::any_of(unnamed.findings.all(), is_about_it)) {
      change.key = join_keys(name, change.key);
    }
  }
  const Job job = read_job(file, named, {});
  const JobTask& task = only_training_task(job, file);
  findings.add_all(job.findings);
  findings.add_all(task.findings);
  findings.warning("part-of-job", {name, task.place},
                   "only this task's recipe is used, on the ranks that --ranks gives; `lockstep "
                   "launch` runs the whole job with its replicas, and checks it with --dry-run");
  return *task.recipe;
}

}  // namespace lockstep::jobs
