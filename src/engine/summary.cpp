#include "engine/summary.h"

#include <ATen/ATen.h>

#include <utility>

#include "engine/evaluation.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

constexpr int kSummaryVersion = 1;

Json beside(Json configured, Json observed) {
  return {{"configured", std::move(configured)}, {"observed", std::move(observed)}};
}

Layout layout_of(const Groups& groups) {
  const int context = groups.along(Axis::context).size();
  return {.data = groups.along(Axis::data).size(),
          .tensor = groups.along(Axis::tensor).size(),
          .pipeline = groups.along(Axis::pipeline).size(),
          .context = context,
          .expert = groups.along(Axis::expert).size(),
          .shard = groups.along(Axis::shard).size() / context};
}

Json field(const Json& line, const char* name) {
  return line.is_object() ? line.value(name, Json()) : Json();
}

/// Only rows of text have a configured number of tokens.
void add_amounts(Json& summary, const Recipe& recipe, const Trainer& trainer,
                 const LoggedTotals& logged) {
  const int64_t rows = trainer.schedule().rows;
  summary["rows"] = beside(rows, trainer.progress().rows);
  if (recipe.task != TaskKind::flux) {
    summary["tokens"] = beside(rows * recipe.data.seq_length, trainer.progress().tokens);
  }
  if (logged.seconds <= 0) return;
  summary["rows_per_second"] = static_cast<double>(logged.rows) / logged.seconds;
  if (logged.tokens > 0) {
    summary["tokens_per_second"] = static_cast<double>(logged.tokens) / logged.seconds;
  }
}

}  // namespace

int64_t count_owned_elements(const Plan& plan, const Trainer& trainer) {
  int64_t own = 0;
  for (const Shard& shard : trainer.store().shards()) {
    if (plan.param(shard.id).kind != ParamKind::trained) continue;
    for (const HeldBox& held : shard.holding.boxes) {
      if (held.is_owned) own += rows_of(shard.value, held).numel();
    }
  }
  const at::Tensor total = at::tensor(own).to(trainer.groups().device());
  trainer.groups().along(Axis::world).all_reduce(total, Reduction::sum, "parameters").wait();
  return total.item<int64_t>();
}

Json summarise(const Recipe& recipe, const Task& task, const Trainer& trainer,
               const LoggedTotals& logged, int64_t owned_elements) {
  const Plan& plan = task.plan();
  const Progress& progress = trainer.progress();
  const double passes =
      static_cast<double>(progress.rows) / static_cast<double>(task.rows(Purpose::training));
  Json summary{
      {"version", kSummaryVersion},
      {"steps", beside(trainer.total_steps(), progress.step)},
      {"epochs", beside(recipe.train.epochs ? Json(*recipe.train.epochs) : Json(), passes)},
      {"global_batch", beside(recipe.train.global_batch, logged.most_rows)},
      {"parameters", beside(plan.model.trained_elements(), owned_elements)},
      {"ranks", beside(plan.mesh.size(Axis::world), trainer.groups().along(Axis::world).size())},
      {"layout", beside(to_json(plan.mesh.layout()), to_json(layout_of(trainer.groups())))},
      {"device", beside(to_json(recipe)["device"], trainer.groups().device().str())},
      {"eval_rows",
       beside(rows_to_evaluate(task, recipe), field(logged.last_evaluation, "eval_rows"))},
      {"samples", progress.samples},
      {"least_global_batch", logged.least_rows},
      {"loss", field(logged.last_step, "loss")},
      {"eval_loss", field(logged.last_evaluation, "eval_loss")},
      {"eval_samples", field(logged.last_evaluation, "eval_samples")},
      {"step_seconds", logged.seconds},
      {"peak_bytes", logged.peak_bytes},
      {"data", task.data_report()}};
  if (recipe.eval.target_loss) {
    summary["target_loss"] = beside(*recipe.eval.target_loss, summary["eval_loss"]);
    summary["reached_target"] = trainer.target() == Target::reached;
  }
  add_amounts(summary, recipe, trainer, logged);
  return summary;
}

}  // namespace lockstep
