#include "engine/disclosures.h"

#include <fmt/format.h>

#include <cstdlib>
#include <optional>
#include <set>

#include "base/text.h"
#include "mlperf/mllog.h"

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

}  // namespace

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

}  // namespace lockstep
