#include "engine/evaluation.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "data/flux/folders.h"
#include "engine/executor.h"
#include "engine/output.h"
#include "engine/resume.h"
#include "plan/batches.h"
#include "plan/degrees.h"
#include "weights/checkpoint.h"
#include "weights/gather.h"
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
  } else if (recipe.checkpoint.every == 0 && exists(exported) &&
             initial_weights_of(recipe) != exported.string() &&
             recipe.lora.from != exported.string()) {
    findings.warning(
        "export-not-scored", recipe.origin("checkpoint.every"),
        fmt::format("this run saves no checkpoint, so its result is not what is scored; "
                    "for that, give {}={} and another output",
                    recipe.lora.rank || recipe.lora.from ? "lora.from" : key, exported.string()));
  }
}

void require_coverage(const Task& task, int64_t rows, const Counts& counts, const Sums& sums) {
  if (counts.rows != rows) {
    throw Error("the evaluation read {} of its {} rows, so its loss is not reported",
                with_commas(counts.rows), with_commas(rows));
  }
  const std::optional<std::string> counter = task.sample_counter();
  if (!counter) return;
  const std::vector<double>& parts = sums.at(*counter);
  const double scored = std::accumulate(parts.begin(), parts.end(), 0.0);
  if (scored == static_cast<double>(counts.samples)) return;
  throw Error("the evaluation scored {} of its {} samples, so its loss is not reported", scored,
              counts.samples);
}

int64_t step_of_initial_weights(const Recipe& recipe) {
  const std::optional<std::string>& from = initial_weights_of(recipe);
  if (!from || !is_directory(Path(*from))) return 0;
  const std::optional<ModelSource> source = find_weights(*from);
  if (!source || source->kind != ModelSource::Kind::checkpoint) return 0;
  return Checkpoint(*source->weights).progress().step;
}

}  // namespace

int64_t rows_to_evaluate(const Task& task, const Recipe& recipe) {
  const int64_t rows = task.rows(Purpose::evaluation);
  return std::min(rows, recipe.eval.samples.value_or(rows));
}

bool reaches_target(const Recipe& recipe, double eval_loss) {
  return recipe.eval.target_loss && eval_loss <= *recipe.eval.target_loss;
}

EvalReport evaluate(const Task& task, const Recipe& recipe, int64_t step, const Groups& groups,
                    ParamStore& store) {
  const Plan& plan = task.plan();
  const Group& data = groups.along(Axis::data);
  const int64_t micro_batch = recipe.train.micro_batch;
  const int64_t rows = rows_to_evaluate(task, recipe);
  // Every rank runs equally many; the rows past the end are padding.
  const int64_t micro_batches = divide_up(rows, micro_batch * data.size());
  // The first stage would otherwise run ahead without limit, and the others buffer all it sends.
  const int64_t at_once = int64_t{4} * plan.pipeline.stages;

  Counts counts;
  Tally tally;
  for (int64_t first = 0; first < micro_batches; first += at_once) {
    const MicroBatchSource source = [&](int index) {
      const BatchRequest request{
          .purpose = Purpose::evaluation,
          .rows = micro_batch_rows(0, micro_batch, data.size(), data.rank(), first + index),
          .row_limit = rows,
          .step = step};
      counts += task.count(request);
      return task.micro_batch(request, store, groups, std::nullopt);
    };
    const auto count = static_cast<int>(std::min(at_once, micro_batches - first));
    const Program program =
        make_programs(plan.pipeline, count, Purpose::evaluation)[groups.stage()];
    tally.add_sums(execute(program, Purpose::evaluation, plan, groups, store, source));
  }

  counts = summed_over_data(counts, groups);
  if (counts.terms.empty() || counts.terms.front() == 0) {
    throw InputError("the evaluation data has no target to score; check data.eval");
  }
  const Sums sums = tally.sums(task, groups);
  require_coverage(task, rows, counts, sums);
  const double numerator = sums.at(task.terms().front().name).front();
  return {.step = step,
          .loss = numerator / denominator_of(task, 0, counts, sums),
          .counts = counts,
          .metrics = task.metrics(sums, Purpose::evaluation)};
}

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
