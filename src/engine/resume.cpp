#include "engine/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "engine/evaluation.h"
#include "engine/metrics_log.h"
#include "engine/output.h"
#include "engine/run_record.h"
#include "plan/batches.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

/// Whether the initial weights, which a resumed run does not read, only lie elsewhere now. If they
/// are still in their old place as well, the new ones may be another model.
bool is_move(const Recipe& recipe, const Change& change) {
  const bool names_initial_weights =
      change.key == "lora.from" ||
      change.key == (recipe.task == TaskKind::dflash ? "draft.from" : "model.from");
  if (!names_initial_weights || change.is_of_content || !change.before.is_string() ||
      !change.now.is_string())
    return false;
  const Path before = change.before.get<std::string>();
  const Path now = change.now.get<std::string>();
  std::error_code unreachable;
  return exists(now, unreachable) &&
         (!exists(before, unreachable) || equivalent(before, now, unreachable));
}

bool is_extension(const Change& change) {
  if (change.key != "train.steps" && change.key != "train.epochs") return false;
  return change.before.is_number() && change.now.is_number() && change.now > change.before;
}

/// Whether the export would describe another model than was trained. A key that comes or goes in a
/// config.json may only spell out its default, which is for the user to say.
bool changes_model(const Change& change) {
  if (change.is_of_content && (change.before.is_null() || change.now.is_null())) return false;
  return change.key.starts_with("model.config") || change.key == "lora.rank" ||
         change.key == "lora.targets";
}

/// Whether other weights lie in `model.from`, of which the export needs none.
bool is_of_spent_weights(const Recipe& recipe, const Task& task, const Change& change) {
  return change.key == "model.from" && change.is_of_content && recipe.task != TaskKind::dflash &&
         !task.model_files().adapter;
}

void report_change(const Recipe& recipe, const Checkpoint& checkpoint, const Change& change,
                   Severity severity, std::string_view consequence, Findings& findings) {
  findings.add({severity, "resume-differs", recipe.origin(change.key),
                fmt::format("is {}, but {} was trained with {}; {}", json_text(change.now),
                            checkpoint.path().string(), json_text(change.before), consequence)});
}

/// A run that saved no checkpoint has its last weights only in its export.
void protect_later_export(const Recipe& recipe, int64_t steps, Findings& findings) {
  const int64_t exported = step_only_in_export(recipe).value_or(0);
  if (exported <= steps) return;
  findings.error("export-is-later", recipe.origin("output"),
                 fmt::format("{} has the only weights of step {}, and this run would replace them "
                             "with those of step {}; move it, or choose another output",
                             export_folder(recipe).string(), exported, steps));
}

bool has_all_files(const Path& path) {
  try {
    return std::ranges::none_of(read_manifest(path).files, [&](const SavedFile& file) {
      const bool is_large = file.name.ends_with(".safetensors");
      return (is_large ? size_fault(path, file) : content_fault(path, file)).has_value();
    });
  } catch (const UnknownVersion&) {
    throw;
  } catch (const InputError&) {
    return false;  // Whoever goes on to verify the checkpoints reports it.
  }
}

}  // namespace

std::optional<Checkpoint> checkpoint_to_resume(const Recipe& recipe, const Groups& groups,
                                               Findings& findings) {
  std::optional<Checkpoint> own = newest_checkpoint(checkpoints_folder(recipe), groups, findings);
  if (!recipe.checkpoint.resume_from) return own;
  if (!own) return open_verified(*recipe.checkpoint.resume_from, groups);
  findings.note("no-effect", recipe.origin("checkpoint.resume_from"),
                fmt::format("{} comes first; to go back to this one, choose another output",
                            own->path().string()));
  return own;
}

bool has_reached_target(const Recipe& recipe, const Checkpoint& checkpoint) {
  if (!recipe.eval.target_loss) return false;
  const std::optional<double> loss = logged_eval_loss(recipe.output, checkpoint.progress().step);
  return loss && reaches_target(recipe, *loss);
}

void check_resumed_run(const Recipe& recipe, const Task& task, const Checkpoint& checkpoint,
                       Findings& findings, Changes changes) {
  const Progress& done = checkpoint.progress();
  const int64_t steps = schedule_batches(recipe.train, task.rows(Purpose::training), done).steps;
  const bool is_finished = has_reached_target(recipe, checkpoint) || steps == done.step;
  protect_later_export(recipe, steps, findings);
  if (is_finished) {
    const bool may_go_on = changes == Changes::accepted && !recipe.eval.target_loss;
    for (const Change& change : changes_of_evaluation(recipe, task, checkpoint)) {
      report_change(recipe, checkpoint, change, may_go_on ? Severity::warning : Severity::error,
                    "no step is left to evaluate after, so the run's loss is that on the old data; "
                    "use `lockstep eval`",
                    findings);
    }
  }
  for (const Change& change : changes_of_mathematics(recipe, task, checkpoint)) {
    const auto report = [&](Severity severity, std::string_view consequence) {
      report_change(recipe, checkpoint, change, severity, consequence, findings);
    };
    if (is_move(recipe, change)) {
      report(Severity::note, "the run goes on with the checkpoint's weights");
    } else if (is_of_spent_weights(recipe, task, change)) {
      report(Severity::warning, "to start from the new weights, choose another output");
    } else if (is_finished || changes_model(change)) {
      report(Severity::error, "to start afresh, choose another output");
    } else if (is_extension(change)) {
      report(Severity::warning, "the learning rate follows the longer schedule from here");
    } else if (changes == Changes::accepted) {
      report(Severity::warning, "the run goes on with the new value");
    } else {
      report(Severity::error,
             "to go on with the new value, add --accept-changes (in a job, accept_changes: true); "
             "to start afresh, choose another output");
    }
  }
}

std::optional<Path> newest_plausible_checkpoint(const Recipe& recipe) {
  const Path folder = checkpoints_folder(recipe);
  for (const int64_t step : saved_steps(folder)) {
    if (has_all_files(step_folder(folder, step))) return step_folder(folder, step);
  }
  return std::nullopt;
}

std::optional<Recipe> without_lost_model(Recipe recipe) {
  // A draft reads its target at every start.
  if (recipe.task == TaskKind::dflash || !recipe.model.from) return std::nullopt;
  std::error_code unreachable;
  if (exists(Path(*recipe.model.from), unreachable)) return std::nullopt;
  const std::optional<Path> checkpoint = newest_plausible_checkpoint(recipe);
  if (!checkpoint) return std::nullopt;
  // Another name may be a slip of the hand.
  const Json::json_pointer key("/model/from");
  if (Checkpoint(*checkpoint).recipe().value(key, Json()) != *recipe.model.from) {
    return std::nullopt;
  }
  recipe.model.from = checkpoint->string();
  return recipe;
}

}  // namespace lockstep
