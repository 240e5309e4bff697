#include "mlperf/budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "mlperf/mllog.h"

namespace lockstep::mlperf {

void check_step_budget(const Recipe& recipe, Findings& findings) {
  const bool is_benchmark = recipe.mlperf.enabled || recipe.eval.target_loss == kTargetLoss;
  const bool only_evaluates = recipe.data.train.empty() && !recipe.data.eval.sources.empty();
  if (recipe.task != TaskKind::flux || !is_benchmark || only_evaluates) return;
  const TrainSettings& train = recipe.train;
  const int64_t batch = train.global_batch;
  // Between two points, the fastest run is the lower one's and the slowest the upper one's.
  const auto* upper = std::ranges::lower_bound(kReferenceSpans.begin(), kReferenceSpans.end() - 1,
                                               batch, {}, &ReferenceSpan::batch);
  const auto* lower = upper->batch > batch && upper != kReferenceSpans.begin() ? upper - 1 : upper;

  const double samples = train.epochs
                             ? *train.epochs * kTrainSamples
                             : static_cast<double>(train.steps) * static_cast<double>(batch);
  if (samples >= static_cast<double>(upper->slowest)) return;
  const int64_t rows = std::llround(samples);
  const std::string length =
      train.epochs ? fmt::format("{} epochs", *train.epochs) : counted(train.steps, "step");
  const Origin origin = recipe.origin(train.epochs ? "train.epochs" : "train.steps");
  const std::string steps_key = train.epochs ? "train.steps" : origin.key;
  const bool is_before_all = rows < lower->fastest;
  findings.warning(
      is_before_all ? "ends-before-convergence" : "may-end-before-convergence", origin,
      fmt::format("{} ({} samples) end before {} reference run converged: near a batch of {} those "
                  "took {} to {} samples; {}={} or more clears the slowest",
                  length, with_commas(rows), is_before_all ? "any" : "the slowest",
                  with_commas(batch), with_commas(lower->fastest), with_commas(upper->slowest),
                  steps_key, (upper->slowest + batch - 1) / batch));
}

}  // namespace lockstep::mlperf
