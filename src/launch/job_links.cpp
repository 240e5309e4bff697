#include "launch/job_links.h"

#include "base/error.h"
#include "engine/output.h"
#include "launch/job_check.h"
#include "launch/job_paths.h"
#include "weights/model_source.h"

namespace lockstep::jobs {
namespace {

/// The latest task before this one that makes the path and is not skipped, or null.
const JobTask* earlier_maker(const Job& job, const JobTask& task, const Path& path) {
  const JobTask* maker = nullptr;
  for (const JobTask* other = job.tasks.data(); other != &task; ++other) {
    if (!other->skip && makes(*other, path)) maker = other;
  }
  return maker;
}

void report_absent(const Job& job, JobTask& task, const TaskInput& input, Severity of_absence) {
  const JobTask* maker = maker_of(job, input.path);
  const std::string path = input.path.string();
  if (maker != nullptr && !maker->skip) {
    task.findings.error(
        "task-order", input.origin,
        fmt::format("{} is read before {} makes it; reorder the tasks", path, maker->name));
    return;
  }
  const std::string cause = maker != nullptr
                                ? fmt::format("{}, which makes it, is skipped", maker->name)
                                : "no task makes it";
  const std::string other_way =
      input.origin.key.ends_with("chat_template") ? "null for the tokenizer's own, " : "";
  task.findings.add({of_absence, kAbsentInput, input.origin,
                     fmt::format("{0} is not here, and {1}; name another, {2}or add --map {0}=PATH",
                                 path, cause, other_way)});
}

/// A config is enough to check a task, but not to run it.
void check_weights(JobTask& task, const TaskInput& input, Severity of_absence) {
  const bool is_adapter = task.recipe && task.recipe->lora.from == input.path;
  if (of_absence != Severity::error || is_adapter || !is_directory(input.path)) return;
  try {
    require_weights(input.path);
  } catch (const InputError& error) {
    task.findings.error(kAbsentInput, input.origin, error.what());
  }
}

void check_data_is_named(JobTask& task, Severity of_absence) {
  if (task.command == TaskCommand::prepare_text && task.text.inputs.empty()) {
    task.findings.add(
        {of_absence, kAbsentInput, task.origin("inputs"),
         fmt::format("names no file to prepare; add {0}.inputs=FILE, or {0}.skip=true "
                     "if the data is made already",
                     task.name)});
  }
  if (!task.recipe || !task.recipe->data.train.empty()) return;
  if (task.command == TaskCommand::train && task.recipe->draft.states == StateSupply::offline)
    return;
  task.findings.add({of_absence, kAbsentInput, task.recipe->origin("data.train"),
                     "there is nothing to train on; name a file"});
}

void check_outputs(const Job& job, JobTask& task) {
  std::vector<TaskOutput> outputs = outputs_of(task);
  if (const std::optional<std::string>& link = task.training.export_link) {
    outputs.push_back({*link, task.origin("export_link")});
    const bool is_export = is_same_path(*link, export_folder(*task.recipe));
    if (!is_export && is_present(*link) && !is_symlink(Path(*link))) {
      task.findings.error("output-replaces-input", task.origin("export_link"),
                          fmt::format("{} is to be a link to the export, but holds something "
                                      "else; move that, or set {}.export_link to another path",
                                      *link, task.name));
    }
  }
  for (const auto& [path, origin] : outputs) {
    const JobTask* other = earlier_maker(job, task, path);
    if (other == nullptr) continue;
    task.findings.error("shared-output", origin,
                        fmt::format("{} writes {} too; give each task an output of its own",
                                    other->name, path.string()));
    break;
  }
  if (task.text.output && is_regular_file(Path(*task.text.output))) {
    task.findings.error("output-replaces-input", task.origin("output"),
                        fmt::format("the prepared folder would replace the file {}; to train on "
                                    "that file, add {}.skip=true",
                                    *task.text.output, task.name));
  }
}

void compare_with_dump(JobTask& task, const JobTask& maker) {
  const Recipe& ours = *task.recipe;
  const Recipe& theirs = *maker.recipe;
  if (ours.draft.layers != theirs.draft.layers && !ours.draft.from && !theirs.draft.from) {
    task.findings.error("contradiction", ours.origin("draft.layers"),
                        fmt::format("is {}, but {} dumps states for {} layers; make them agree",
                                    ours.draft.layers, maker.name, theirs.draft.layers));
  }
  // Lockstep's own dumps say where their states were taken.
  Findings kept;
  for (const Finding& finding : task.findings.all()) {
    if (finding.code != "dump-norm") kept.add(finding);
  }
  task.findings = std::move(kept);
}

void compare_with_training(JobTask& task, const JobTask& maker) {
  const GenerationSettings& ours = task.generation;
  const Recipe& theirs = *maker.recipe;
  if (theirs.task != TaskKind::dflash) {
    task.findings.error("contradiction", task.origin("draft"),
                        fmt::format("is made by {}, which trains no draft", maker.name));
    return;
  }
  const int64_t proposals = theirs.draft.block_size - 1;
  if (ours.draft_tokens > proposals && !theirs.draft.from) {
    task.findings.error(
        "contradiction", task.origin("draft_tokens"),
        fmt::format("is {}, but the draft of {} proposes {} tokens a pass; lower it",
                    *ours.draft_tokens, maker.name, proposals));
  } else if (ours.draft_tokens && ours.draft_tokens < proposals) {
    task.findings.note("unused-slots", task.origin("draft_tokens"),
                       fmt::format("uses {} of the {} proposals that {} trains", *ours.draft_tokens,
                                   proposals, maker.name));
  }
  if (ours.model && theirs.model.from && !is_same_path(*ours.model, *theirs.model.from)) {
    task.findings.warning("other-target", task.origin("model"),
                          fmt::format("is {}, but {} trains the draft for {}", *ours.model,
                                      maker.name, *theirs.model.from));
  }
}

void compare_with_maker(JobTask& task, const TaskInput& input, const JobTask& maker) {
  if (task.command == TaskCommand::train && maker.command == TaskCommand::prepare_states) {
    compare_with_dump(task, maker);
  }
  if (maker.command == TaskCommand::train && task.generation.draft == input.path) {
    compare_with_training(task, maker);
  }
}

}  // namespace

Pending check_links(const Job& job, JobTask& task, Severity of_absence) {
  Pending pending;
  for (const TaskInput& input : inputs_of(task)) {
    const bool is_model = input.kind == TaskInput::Kind::model;
    if (const JobTask* maker = earlier_maker(job, task, input.path)) {
      compare_with_maker(task, input, *maker);
    } else if (!is_present(input.path)) {
      report_absent(job, task, input, of_absence);
    } else {
      if (is_model) check_weights(task, input, of_absence);
      continue;
    }
    (is_model ? pending.model : pending.data) = true;
  }
  check_data_is_named(task, of_absence);
  check_outputs(job, task);
  return pending;
}

}  // namespace lockstep::jobs
