#include "engine/scored_weights.h"

#include <fmt/format.h>

#include "base/error.h"
#include "data/flux/folders.h"
#include "engine/evaluation.h"
#include "engine/output.h"
#include "engine/resume.h"
#include "parallel/consensus.h"
#include "weights/checkpoint.h"
#include "weights/model_source.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

bool trains_draft(const Recipe& recipe) { return recipe.task == TaskKind::dflash; }

void warn_of_passed_over_weights(const Recipe& recipe, const std::optional<Path>& checkpoint,
                                 Findings& findings) {
  const Path exported = export_folder(recipe);
  const char* key = trains_draft(recipe) ? "draft.from" : "model.from";
  const Origin origin = recipe.origin(key);
  if (checkpoint && origin.place.file != recipe.file && origin.place.line == 0) {
    findings.warning(
        "no-effect", origin,
        fmt::format("is not scored, because {} comes first; to score it, choose another output",
                    checkpoint->string()));
  } else if (step_only_in_export(recipe) && initial_weights_of(recipe) != exported.string() &&
             recipe.lora.from != exported.string()) {
    findings.warning(
        "export-not-scored", recipe.origin("checkpoint.every"),
        fmt::format("this run has no checkpoint of its last step, so that is not scored; "
                    "for that, give {}={} and another output",
                    recipe.lora.rank || recipe.lora.from ? "lora.from" : key, exported.string()));
  }
}

int64_t step_of_initial_weights(const Recipe& recipe) {
  const std::optional<std::string>& from = initial_weights_of(recipe);
  if (!from || !is_directory(Path(*from))) return 0;
  const std::optional<ModelSource> source = find_weights(*from);
  if (!source || source->kind != ModelSource::Kind::checkpoint) return 0;
  return Checkpoint(*source->weights).progress().step;
}

}  // namespace

const std::optional<std::string>& initial_weights_of(const Recipe& recipe) {
  return trains_draft(recipe) ? recipe.draft.from : recipe.model.from;
}

Recipe recipe_for_evaluation(Recipe recipe, int ranks, Findings& findings) {
  std::optional<Path> newest = newest_plausible_checkpoint(recipe);
  // If all are damaged, opening one says so.
  if (!newest) newest = newest_checkpoint_path(checkpoints_folder(recipe));
  warn_of_passed_over_weights(recipe, newest, findings);
  std::optional<std::string>& from = trains_draft(recipe) ? recipe.draft.from : recipe.model.from;
  if (recipe.checkpoint.resume_from) from = recipe.checkpoint.resume_from;
  if (newest) from = newest->string();
  if (recipe.task == TaskKind::flux && recipe.data.eval.sources.empty() &&
      !recipe.data.eval.fraction) {
    recipe.data.eval.sources = flux_data::validation_splits_in(recipe.data.train);
  }
  if (!recipe.data.eval.sources.empty()) recipe.data.train.clear();
  recipe.train.global_batch = ranks * recipe.train.micro_batch;
  recipe.train.batch_ramp.reset();
  return recipe;
}

Recipe past_damaged_checkpoints(Recipe recipe, const Groups& groups, Findings& findings) {
  const Path folder = checkpoints_folder(recipe);
  const std::string listed = groups.rank() == 0 ? Json(saved_steps(folder)).dump() : "";
  const Json steps = Json::parse(broadcast_text(groups, listed, "checkpoint steps"));
  for (const int64_t step : steps) {
    const Path path = step_folder(folder, step);
    try {
      open_verified(path, groups);
      (trains_draft(recipe) ? recipe.draft.from : recipe.model.from) = path.string();
      break;
    } catch (const UnknownVersion&) {
      throw;
    } catch (const InputError& error) {
      if (step == steps.back()) throw InputError("{}; no newer checkpoint is sound", error.what());
      findings.warning("damaged-checkpoint", {.place = {path.string()}},
                       fmt::format("an earlier checkpoint is scored: {}", error.what()));
    }
  }
  return recipe;
}

EvalReport evaluate_initial_weights(const Task& task, const Recipe& recipe, World& world) {
  const Groups groups(task.plan(), world);
  ParamStore store(task.plan(), groups, Purpose::evaluation);
  task.load_initial_weights(store);
  store.refresh();
  return evaluate(task, recipe, step_of_initial_weights(recipe), groups, store);
}

}  // namespace lockstep
