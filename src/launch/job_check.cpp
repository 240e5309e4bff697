#include "launch/job_check.h"

#include <algorithm>

#include "base/error.h"
#include "check/check.h"
#include "check/inputs.h"
#include "formats/hub.h"
#include "infer/runner.h"
#include "launch/job_links.h"
#include "launch/job_paths.h"
#include "models/draft/stored.h"
#include "models/draft/target.h"

namespace lockstep::jobs {
namespace {

/// Without the data, whatever `check` says of it is beside the point.
void add_check_findings(JobTask& task, const Findings& found, const Pending& pending) {
  const Origin data = task.recipe->origin("data.train");
  for (const Finding& finding : found.all()) {
    const bool is_about_data = finding.code == "bad-data" ||
                               (finding.origin.key == data.key &&
                                (finding.code == "not-checked" || finding.code == "dump-differs"));
    if (!pending.data || !is_about_data) task.findings.add(finding);
  }
  if (pending.data) {
    task.findings.note("not-checked", {task.name, task.place},
                       "its data is not there yet, so its size and tokens are unchecked");
  }
}

std::optional<TaskOutlook> check_training(JobTask& task, const Pending& pending) {
  Recipe recipe = *task.recipe;
  if (pending.data) recipe.data.train.clear();
  const Changes changes = task.training.accept_changes ? Changes::accepted : Changes::refused;
  const CheckReport report =
      check_recipe(recipe, static_cast<int>(*task.ranks), std::nullopt, task.findings, changes);
  add_check_findings(task, report.findings, pending);
  if (!report.outlook) return std::nullopt;
  TaskOutlook outlook{.parameters = report.outlook->census.trained};
  for (const StageForecast& stage : report.outlook->forecast.stages) {
    outlook.peak_bytes = std::max(outlook.peak_bytes, stage.peak.bytes());
  }
  return outlook;
}

/// Reports if the model cannot be split as the recipe's `serve` section says. Null if its config
/// has errors.
std::unique_ptr<FrozenModel> check_frozen_model(JobTask& task, const Recipe& recipe,
                                                int64_t ranks) {
  const Recipe local = without_absent_weights(recipe, task.findings);
  if (recipe.task == TaskKind::dflash && !read_target(local, task.findings)) return nullptr;
  return plan_frozen_model(local, static_cast<int>(ranks), task.findings);
}

/// The bytes of weights on a replica's rank.
int64_t check_replica(JobTask& task) {
  const Recipe& recipe = *task.recipe;
  const int ranks = replica_ranks(recipe);
  const std::unique_ptr<FrozenModel> model = check_frozen_model(task, recipe, ranks);
  if (!model) return 0;
  const int64_t element_bytes = recipe.precision == Precision::bf16 ? 2 : 4;
  return take_census(model->plan, recipe.optimizer).all.total * element_bytes / ranks;
}

void check_stored_draft(JobTask& task, const ModelConfig& target) {
  const GenerationSettings& settings = task.generation;
  try {
    const int64_t proposals = locate_draft(*settings.draft, target).config.block_size - 1;
    if (settings.draft_tokens <= proposals) return;
    task.findings.error("contradiction", task.origin("draft_tokens"),
                        fmt::format("is {}, but {} proposes {} tokens a pass; lower it",
                                    *settings.draft_tokens, *settings.draft, proposals));
  } catch (const InputError& error) {
    task.findings.error("bad-input", task.origin("draft"), error.what());
  }
}

/// A trial usually comes last, so whatever would stop it is worth knowing before the training.
void check_generation(JobTask& task, const Pending& pending, Severity of_absence) {
  Recipe recipe{.model = {.from = task.generation.model}};
  recipe.serve.tensor = task.ranks.value_or(1);
  recipe.origins = {{"model.from", task.origin("model")}, {"serve.tensor", task.origin("ranks")}};
  const std::unique_ptr<FrozenModel> model = check_frozen_model(task, recipe, recipe.serve.tensor);
  if (!model) return;
  if (task.generation.draft && !pending.data) check_stored_draft(task, model->config());
  const std::optional<Path>& folder = model->source.companions;
  const bool lacks_tokenizer = !folder || tokenizer_files(*folder).empty();
  if (!task.tokenizer && !is_hub_name(*recipe.model.from) && lacks_tokenizer) {
    task.findings.add({of_absence, kAbsentInput, task.origin("tokenizer"),
                       fmt::format("{} has no tokenizer for the prompt; add {}.tokenizer=NAME",
                                   *recipe.model.from, task.name)});
  }
}

std::optional<TaskOutlook> check_with_models(JobTask& task, const Pending& pending,
                                             Severity of_absence) {
  if (task.command == TaskCommand::generate) check_generation(task, pending, of_absence);
  if (task.command == TaskCommand::prepare_states) {
    check_frozen_model(task, *task.recipe, *task.ranks);
  }
  if (task.command != TaskCommand::train) return std::nullopt;
  const int64_t replica_bytes = task.replicas() > 0 ? check_replica(task) : 0;
  std::optional<TaskOutlook> outlook = check_training(task, pending);
  if (outlook) outlook->replica_bytes = replica_bytes;
  return outlook;
}

void require_key(JobTask& task, bool is_there, const Origin& origin, std::string_view what) {
  if (!is_there) task.findings.error("missing-key", origin, fmt::format("must name {}", what));
}

void check_replica_count(JobTask& task) {
  const Recipe& recipe = *task.recipe;
  if (recipe.draft.states == StateSupply::stream) {
    if (task.replicas() > 0 || !recipe.stream.replicas.empty()) return;
    task.findings.note("no-replicas", task.origin("replicas"),
                       "is 0, so the trainers will wait for replicas that you start yourself");
    return;
  }
  for (const char* key : {"replicas", "ready_seconds", "restarts"}) {
    if (!task.is_set(key)) continue;
    task.findings.warning("no-effect", task.origin(key),
                          "has no effect unless draft.states is stream");
  }
}

void check_own_keys(JobTask& task) {
  if (task.command == TaskCommand::prepare_states) {
    const Recipe& recipe = *task.recipe;
    require_key(task, recipe.task == TaskKind::dflash, recipe.origin("task"), "dflash");
    require_key(task, recipe.draft.dump.has_value(), recipe.origin("draft.dump"),
                "a folder to write");
  } else if (task.command == TaskCommand::train) {
    check_replica_count(task);
    if (task.training.min_accuracy && task.recipe->task != TaskKind::dflash) {
      task.findings.error("unsupported", task.origin("min_accuracy"),
                          "only a draft's training has an accuracy; remove it");
    }
  } else if (task.command == TaskCommand::generate) {
    const GenerationSettings& settings = task.generation;
    require_key(task, settings.model.has_value(), task.origin("model"), "the model to run");
    require_key(task, settings.draft || (!settings.min_acceptance && !settings.draft_tokens),
                task.origin("draft"), "a draft, which min_acceptance and draft_tokens are about");
  }
}

/// A model on the Hub that cannot be fetched is absent; one that is here is at fault.
void report_unreadable(JobTask& task, const InputError& error, Severity of_absence) {
  const std::optional<std::string>& model =
      task.recipe ? task.recipe->model.from : task.generation.model;
  const Origin origin = task.recipe ? task.recipe->origin("model.from") : task.origin("model");
  if (model && is_hub_name(*model)) {
    task.findings.add({of_absence, kAbsentInput, origin, error.what()});
  } else {
    task.findings.error("bad-input", origin, error.what());
  }
}

}  // namespace

Outlooks check_job(Job& job, Severity of_absence) {
  Outlooks outlooks;
  for (JobTask& task : job.tasks) {
    const bool has_command =
        std::ranges::count(task.findings.all(), std::string("unknown-script"), &Finding::code) == 0;
    if (task.skip || !has_command) continue;
    check_own_keys(task);
    const Pending pending = check_links(job, task, of_absence);
    if (task.command == TaskCommand::generate && !task.generation.model) continue;
    if (pending.model) {
      task.findings.note("not-checked", {task.name, task.place},
                         "its model is not there yet, so its sizes and layout are unchecked");
      continue;
    }
    try {
      const std::optional<TaskOutlook> outlook = check_with_models(task, pending, of_absence);
      if (outlook) outlooks[task.name] = *outlook;
    } catch (const InputError& error) {
      report_unreadable(task, error, of_absence);
    }
  }
  return outlooks;
}

}  // namespace lockstep::jobs
