#include "engine/mlperf_mode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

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

constexpr const char* kFp32 = "fp32";
constexpr const char* kBfloat16 = "bfloat16";

struct Disclosed {
  std::string value;  ///< Empty if it is missing.
  Origin origin;
};

/// The rules' name for a precision that is commonly spelt otherwise.
std::string official_precision(const std::string& name) {
  const std::string lower = lower_case(name);
  if (lower == "bf16") return kBfloat16;
  if (lower == "float32") return kFp32;
  if (lower == "float16") return "fp16";
  return mlperf::is_known_precision(lower) ? lower : name;
}

/// Gradients are summed in fp32. Gathered weights and activations travel as they are computed.
std::set<std::string> precisions_of_transfers(const std::string& computed, const Layout& layout) {
  if (layout == Layout{}) return {computed, kFp32};  // Nothing travels.
  return {layout == Layout{.data = layout.data} ? kFp32 : computed};
}

class DisclosureReader {
 public:
  DisclosureReader(const Recipe& recipe, Severity of_missing, Findings& findings)
      : recipe_(recipe), of_missing_(of_missing), findings_(findings) {}

  Disclosed read(const std::string& key, const std::optional<std::string>& setting,
                 const char* variable) const {
    if (setting) return {*setting, recipe_.origin(key)};
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return {value, {variable, {"environment"}}};
    findings_.add({of_missing_, "missing-disclosure", recipe_.origin("mlperf.enabled"),
                   fmt::format("an MLPerf run needs {}; set that variable, or {}", variable, key)});
    return {};
  }

  std::string division() const {
    const auto [value, origin] =
        read("mlperf.division", recipe_.mlperf.division, "MLLOG_SUBMISSION_DIVISION");
    if (!value.empty() && value != "closed" && value != "open") {
      findings_.error("bad-disclosure", origin, fmt::format("is '{}'; use closed or open", value));
    }
    return value;
  }

  bool clear_caches() const {
    if (recipe_.mlperf.clear_caches) return *recipe_.mlperf.clear_caches;
    const auto [value, origin] = read("mlperf.clear_caches", std::nullopt, "MLPERF_CLEAR_CACHES");
    const std::string word = lower_case(value);
    if (word == "1" || word == "true") return true;
    if (!word.empty() && word != "0" && word != "false") {
      findings_.error("bad-disclosure", origin, fmt::format("is '{}'; use true or false", value));
    }
    return false;
  }

  std::string precision(const Disclosed& disclosed, const std::set<std::string>& true_ones) const {
    const auto& [value, origin] = disclosed;
    const std::string official = official_precision(value);
    if (mlperf::is_known_precision(official) && !true_ones.contains(official)) {
      findings_.error("false-disclosure", origin,
                      fmt::format("is {0}, but there this run's lowest precision is {1}; disclose "
                                  "{1}, or change the run",
                                  value, *true_ones.begin()));
    } else if (!value.empty() && !mlperf::is_known_precision(value)) {
      findings_.warning("unknown-precision", origin,
                        fmt::format("{} is logged as given, but MLPerf's rules do not know it; "
                                    "their name for this run's precision is {}",
                                    value, *true_ones.begin()));
    }
    return value;
  }

 private:
  const Recipe& recipe_;
  Severity of_missing_;
  Findings& findings_;
};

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

Disclosures read_disclosures(const Recipe& recipe, const Layout& layout, Severity of_missing,
                             Findings& findings) {
  const MlperfSettings& mlperf = recipe.mlperf;
  if (!mlperf.enabled) return {};
  const DisclosureReader reader(recipe, of_missing, findings);
  const std::string computed = recipe.precision == Precision::bf16 ? kBfloat16 : kFp32;
  return {
      .log = reader.read("mlperf.log", mlperf.log, "MLLOG_OUTPUT_FILE").value,
      .org = reader.read("mlperf.org", mlperf.org, "MLLOG_SUBMISSION_ORG").value,
      .division = reader.division(),
      .platform =
          reader.read("mlperf.platform", mlperf.platform, "MLLOG_SUBMISSION_PLATFORM").value,
      .config_filename = reader.read("mlperf.config_filename", mlperf.config_filename, "EXP").value,
      .precisions = {reader.precision(
                         reader.read("mlperf.linear_precision", mlperf.linear_precision,
                                     "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_LINEAR"),
                         {computed}),
                     reader.precision(
                         reader.read("mlperf.attention_precision", mlperf.attention_precision,
                                     "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_ATTN"),
                         {computed}),
                     reader.precision(reader.read("mlperf.communication_precision",
                                                  mlperf.communication_precision,
                                                  "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_COMM"),
                                      precisions_of_transfers(computed, layout))},
      .clear_caches = reader.clear_caches()};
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
