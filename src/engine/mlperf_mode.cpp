#include "engine/mlperf_mode.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "data/flux/folders.h"
#include "engine/output.h"
#include "mlperf/budget.h"
#include "mlperf/closed_division.h"
#include "mlperf/mllog.h"
#include "mlperf/split_size.h"
#include "weights/checkpoint.h"

namespace lockstep {
namespace {

constexpr const char* kPartialEvaluation = "partial-evaluation";

void require_whole_split(const Recipe& recipe, const mlperf::SplitSize& split, Findings& findings) {
  if (recipe.eval.samples.value_or(split.samples) >= split.samples) return;
  findings.error(kPartialEvaluation, recipe.origin("eval.samples"),
                 fmt::format("an evaluation would read {} of {}, which MLPerf does not allow; give "
                             "eval.samples=null, or eval_samples={} in a Primus recipe",
                             with_commas(*recipe.eval.samples), to_string(split), split.samples));
}

void foresee_partial_evaluation(const Recipe& recipe, Findings& findings) {
  const std::vector<DataSource>& sources = recipe.data.eval.sources;
  // A dialect may have said so in its own keys.
  const bool is_told = std::ranges::count(findings.all(), kPartialEvaluation, &Finding::code) > 0;
  if (!recipe.eval.samples || sources.size() != 1 || is_told) return;
  if (const auto split = mlperf::size_of_split(sources.front().path)) {
    require_whole_split(recipe, *split, findings);
  }
}

void foresee_missing_evaluation(const Recipe& recipe, Findings& findings) {
  if (!recipe.data.eval.sources.empty() || recipe.data.eval.fraction) return;
  const auto may_bring_its_own = [](const DataSource& source) {
    std::error_code unreachable;
    const Path folder = source.path;
    return !exists(folder, unreachable) || exists(folder / flux_data::kVal, unreachable);
  };
  if (std::ranges::any_of(recipe.data.train, may_bring_its_own)) return;
  findings.error("no-data", recipe.origin("data.eval"),
                 "an MLPerf run ends by its evaluations; name the validation split, as in "
                 "data.eval=data/flux/val");
}

void note_timed_saves(const Recipe& recipe, Findings& findings) {
  const int64_t every = recipe.checkpoint.every;
  if (every == 0 || (!recipe.train.epochs && every >= recipe.train.steps)) return;
  findings.note("saves-on-the-clock", recipe.origin("checkpoint.every"),
                fmt::format("a save every {} counts towards the run's time, and a timed run cannot "
                            "resume; checkpoint.every=0 turns saving off",
                            counted(every, "step")));
}

}  // namespace

Recipe with_mlperf_target(Recipe recipe) {
  if (recipe.mlperf.enabled && !recipe.eval.target_loss) {
    recipe.eval.target_loss = mlperf::kTargetLoss;
  }
  return recipe;
}

void check_mlperf_timesteps(const Recipe& recipe, Findings& findings) {
  if (!recipe.mlperf.enabled || recipe.flux.eval_timesteps == EvalTimesteps::dataset) return;
  findings.error("mlperf-timesteps", recipe.origin("flux.eval_timesteps"),
                 fmt::format("is {}, but MLPerf scores each sample at its stored timestep; say so "
                             "with flux.eval_timesteps=dataset, or eval_timestep_source=dataset in "
                             "a Primus recipe",
                             recipe.flux.eval_timesteps ? "equidistant" : "unset"));
}

void check_timed_training(const Recipe& recipe, Findings& findings) {
  if (!recipe.mlperf.enabled) return;
  check_mlperf_timesteps(recipe, findings);
  if (recipe.train.batch_ramp) {
    findings.error("mlperf-batch-ramp", recipe.origin("train.batch_ramp"),
                   "an MLPerf log states one global batch; give train.batch_ramp=null");
  }
  constexpr const char* kNoResuming = "a timed run cannot resume, since its log would lack a part";
  if (recipe.checkpoint.resume_from) {
    findings.error("mlperf-resume", recipe.origin("checkpoint.resume_from"),
                   fmt::format("{}; clear this key, or give mlperf.enabled=false", kNoResuming));
  }
  if (const std::optional<Path> checkpoint = newest_checkpoint_path(checkpoints_folder(recipe))) {
    findings.error("mlperf-resume", recipe.origin("output"),
                   fmt::format("holds {}, and {}; choose another output, or go on untimed with "
                               "mlperf.enabled=false",
                               checkpoint->string(), kNoResuming));
  }
}

void foresee_timed_run(const Recipe& recipe, Findings& findings) {
  if (!recipe.mlperf.enabled || recipe.data.train.empty()) return;
  foresee_missing_evaluation(recipe, findings);
  foresee_partial_evaluation(recipe, findings);
  mlperf::check_step_budget(recipe, findings);
  mlperf::warn_of_other_settings(recipe, findings);
  note_timed_saves(recipe, findings);
}

void check_mlperf_coverage(const Recipe& recipe, int64_t rows, Findings& findings) {
  if (recipe.mlperf.enabled) require_whole_split(recipe, {.samples = rows}, findings);
}

}  // namespace lockstep
