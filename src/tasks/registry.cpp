#include "tasks/registry.h"

#include "base/error.h"
#include "base/text.h"
#include "engine/disclosures.h"
#include "engine/mlperf_mode.h"
#include "engine/output.h"
#include "engine/profiler.h"
#include "mlperf/budget.h"
#include "mlperf/closed_division.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "plan/batches.h"
#include "recipe/sources.h"
#include "tasks/dflash/task.h"
#include "tasks/flux/task.h"
#include "tasks/lm/task.h"
#include "tasks/unread_settings.h"

namespace lockstep {
namespace {

void check_paths(const Recipe& recipe, Findings& findings) {
  check_output(recipe, findings);
  if (recipe.data.train.empty() && !trains_on_dump(recipe)) {
    findings.error("no-data", recipe.origin("data.train"),
                   "there is nothing to train on; name a file, as in data.train=plays.txt");
  }
  const bool is_fresh = !recipe.model.from || recipe.model.from->ends_with(".json");
  if (is_fresh && (recipe.lora.rank || recipe.lora.from)) {
    findings.warning("lora-fresh-weights", recipe.origin("model.from"),
                     "the frozen weights are random, and the export will not hold them; name a "
                     "model with weights");
  }
  if (is_fresh && recipe.task == TaskKind::dflash) {
    findings.warning("random-target", recipe.origin("model.from"),
                     "the target's weights are random, so the draft will suit no real model; name "
                     "a model with weights");
  }
}

void check_evaluation_size(const Recipe& recipe, int64_t rows, Purpose purpose,
                           Findings& findings) {
  const EvalSettings& eval = recipe.eval;
  const bool is_wanted = eval.every > 0 || eval.every_samples || eval.target_loss;
  // `check` passes over evaluation data that is named, but is not on this machine.
  const bool is_needed =
      purpose == Purpose::evaluation || (recipe.mlperf.enabled && !recipe.is_set("data.eval"));
  if (rows == 0 && (is_needed || is_wanted)) {
    findings.add({is_needed ? Severity::error : Severity::warning, "no-data",
                  recipe.origin("data.eval"),
                  "there is nothing to evaluate; name a file, or a fraction of data.train"});
  }
  check_mlperf_coverage(recipe, rows, findings);
  if (rows == 0 || !eval.samples || *eval.samples <= rows) return;
  const Origin origin = recipe.origin("eval.samples");
  findings.error("eval-samples", origin,
                 fmt::format("is {}, but the evaluation data has {}; give eval.samples={}, or "
                             "null for all",
                             with_commas(*eval.samples), counted(rows, "row"), rows));
}

std::unique_ptr<Task> plan_added_task(const Recipe& recipe, int ranks, Findings& findings) {
  const AddedTask added = added_task(recipe.task);
  refuse_unread_settings(added, recipe, findings);
  return added.plan(recipe, ranks, findings);
}

std::unique_ptr<Task> plan_after(const Recipe& recipe, int ranks, bool is_unreadable,
                                 Findings& findings) {
  std::unique_ptr<Task> task;
  try {
    task = plan_task(recipe, ranks, findings);
  } catch (const InputError& error) {
    if (!findings.has_errors()) throw;
    throw InputError("{}\nand also: {}", findings.describe_errors(), error.what());
  }
  if (is_unreadable || !task) findings.throw_if_errors<InputError>();
  findings.throw_if_errors<Error>();
  return task;
}

}  // namespace

void check_against_data(const Recipe& recipe, const Task& task, Purpose purpose,
                        Findings& findings) {
  check_evaluation_size(recipe, task.rows(Purpose::evaluation), purpose, findings);
  if (purpose == Purpose::evaluation) return;
  const int64_t steps = schedule_batches(recipe.train, task.rows(Purpose::training)).steps;
  check_against_steps(recipe, task, steps, findings);
}

void check_against_steps(const Recipe& recipe, const Task& task, int64_t steps,
                         Findings& findings) {
  check_schedule(recipe, steps, findings);
  check_profile(recipe, task.plan().mesh.size(Axis::world), steps, findings);
  check_timed_training(recipe, findings);
  mlperf::check_step_budget(recipe, findings);
  mlperf::warn_of_other_sizes(recipe,
                              {.parameters = task.plan().model.trained_elements(),
                               .train_samples = task.rows(Purpose::training),
                               .eval_samples = task.rows(Purpose::evaluation)},
                              findings);
  // The machine that checks a recipe need not have the environment of the one that runs it.
  read_disclosures(recipe, task.plan().mesh.layout(), Severity::warning, findings);
}

std::unique_ptr<Task> plan_task(const Recipe& recipe, int ranks, Findings& findings) {
  std::unique_ptr<Task> task;
  switch (recipe.task) {
    case TaskKind::lm: task = plan_lm_task(recipe, ranks, findings); break;
    case TaskKind::dflash: task = plan_dflash_task(recipe, ranks, findings); break;
    case TaskKind::flux: task = plan_flux_task(recipe, ranks, findings); break;
    default: task = plan_added_task(recipe, ranks, findings);
  }
  if (task) {
    check_optimizer(recipe, task->plan().model, findings);
  } else {
    resolve_layout(recipe, ranks, findings);
  }
  return task;
}

std::unique_ptr<Task> plan_or_refuse(const Recipe& recipe, int ranks, Findings& findings) {
  return plan_after(recipe, ranks, findings.has_errors(), findings);
}

std::unique_ptr<Task> prepare_without_data(const Recipe& recipe, int ranks, Purpose purpose,
                                           Findings& findings) {
  const bool is_unreadable = findings.has_errors();
  if (purpose == Purpose::training) check_paths(recipe, findings);
  std::unique_ptr<Task> task = plan_after(recipe, ranks, is_unreadable, findings);
  task->open_weights(findings);
  findings.throw_if_errors<InputError>();
  return task;
}

void prepare_data(const Recipe& recipe, Task& task, Purpose purpose, Findings& findings) {
  check_mlperf_timesteps(recipe, findings);
  findings.throw_if_errors<Error>();
  task.open_data(findings);
  findings.throw_if_errors<InputError>();
  check_against_data(recipe, task, purpose, findings);
  findings.throw_if_errors<Error>();
}

std::unique_ptr<Task> prepare_task(const Recipe& recipe, int ranks, Purpose purpose,
                                   Findings& findings) {
  std::unique_ptr<Task> task = prepare_without_data(recipe, ranks, purpose, findings);
  prepare_data(recipe, *task, purpose, findings);
  return task;
}

}  // namespace lockstep
