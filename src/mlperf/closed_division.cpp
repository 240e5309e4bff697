#include "mlperf/closed_division.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/text.h"
#include "mlperf/mllog.h"
#include "recipe/resolved.h"
#include "recipe/yaml_writer.h"

namespace lockstep::mlperf {
namespace {

constexpr const char* kNotTheBenchmark = "not-the-benchmark";

bool is_closed_run(const Recipe& recipe) {
  const char* variable = std::getenv("MLLOG_SUBMISSION_DIVISION");
  const std::string division = recipe.mlperf.division.value_or(variable ? variable : "");
  return recipe.mlperf.enabled && division != "open";
}

void warn_of_fixed_values(const Recipe& recipe, Findings& findings) {
  const Json fixed{{"optimizer.type", "adamw"},   {"optimizer.betas", {0.9, 0.95}},
                   {"optimizer.eps", 1e-8},       {"optimizer.weight_decay", 0.1},
                   {"train.clip_norm", 1},        {"schedule.type", "constant"},
                   {"flux.timesteps", "uniform"}, {"flux.latents", "resample"},
                   {"flux.vae_scale", 0.3611},    {"flux.vae_shift", 0.1159},
                   {"flux.prompt_dropout", 0.1},  {"eval.target_loss", kTargetLoss}};
  const Json settings = to_json(recipe);
  for (const auto& [key, wanted] : fixed.items()) {
    std::string path = "/" + key;
    std::ranges::replace(path, '.', '/');
    const Json& value = settings.at(Json::json_pointer(path));
    // An unset target becomes the benchmark's.
    if (value == wanted || value.is_null()) continue;
    findings.warning(kNotTheBenchmark, recipe.origin(key),
                     fmt::format("is {}, but the closed division needs {}={}", yaml_line(value),
                                 key, yaml_line(wanted)));
  }
}

void warn_of_evaluation_frequency(const Recipe& recipe, Findings& findings) {
  const EvalSettings& eval = recipe.eval;
  const int64_t samples = eval.every_samples.value_or(eval.every * recipe.train.global_batch);
  if (samples == kSamplesBetweenEvaluations) return;
  findings.warning(
      kNotTheBenchmark, recipe.origin(eval.every_samples ? "eval.every_samples" : "eval.every"),
      fmt::format("the run evaluates {}, but the closed division needs eval.every_samples={}",
                  samples > 0 ? "every " + counted(samples, "sample") : "only at its end",
                  kSamplesBetweenEvaluations));
}

int64_t tokens_in_a_sample(const FluxSettings& flux) {
  return flux.text_tokens + (flux.latent_size[0] / 2 * (flux.latent_size[1] / 2));
}

}  // namespace

void warn_of_other_settings(const Recipe& recipe, Findings& findings) {
  if (!is_closed_run(recipe)) return;
  warn_of_fixed_values(recipe, findings);
  warn_of_evaluation_frequency(recipe, findings);
  if (recipe.model.from && !recipe.model.from->ends_with(".json")) {
    findings.warning(kNotTheBenchmark, recipe.origin("model.from"),
                     "names weights, but the closed division starts from fresh ones, with "
                     "model.from=null");
  }
}

void warn_of_other_sizes(const Recipe& recipe, const RunSizes& sizes, Findings& findings) {
  if (!is_closed_run(recipe)) return;
  constexpr int64_t kParameters = 11'891'178'560;
  std::vector<std::string> departures;
  const auto compare = [&](int64_t size, int64_t benchmark, std::string_view what) {
    if (size == 0 || size == benchmark) return;
    departures.push_back(
        fmt::format("{} {} in place of {}", with_commas(size), what, with_commas(benchmark)));
  };
  compare(sizes.parameters, kParameters, "parameters");
  compare(tokens_in_a_sample(recipe.flux), tokens_in_a_sample({}), "tokens a sample");
  compare(sizes.train_samples, kTrainSamples, "training samples");
  compare(sizes.eval_samples, kEvalSamples, "validation samples");
  if (departures.empty()) return;
  findings.warning(
      kNotTheBenchmark, recipe.origin("mlperf.enabled"),
      fmt::format("this run is not the benchmark: it has {}", fmt::join(departures, "; ")));
}

}  // namespace lockstep::mlperf
