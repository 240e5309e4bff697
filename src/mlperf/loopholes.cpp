// What the official rules let through.

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "mlperf/compliance.h"
#include "mlperf/rules/values.h"
#include "mlperf/run_result.h"

namespace lockstep::mlperf {
namespace {

class Loopholes {
 public:
  Loopholes(const Log& log, Findings& findings) : log_(log), findings_(findings) {}

  void check_ending() {
    const std::vector<const Record*> stops = log_.find_all("run_stop");
    if (stops.empty()) return;
    const Record& stop = *stops.front();
    const Json status = metadata_of(stop, "status");
    if (!status.is_null() && status != "success") {
      warn("run-aborted", stop,
           fmt::format("its status is {}, so it counts as a run that did not converge",
                       shown(status)));
    }
    if (const int64_t later = &log_.records.back() - &stop; later > 0) {
      warn("after-run-stop", *std::next(&stop),
           fmt::format("the run stopped in line {}, and is followed by {}", stop.line,
                       counted(later, "record")));
    }
    const Record* start = log_.find_last("run_start");
    if (start != nullptr && !(start->time_ms <= stop.time_ms)) {
      warn("time-reversed", stop, "its time is not after run_start's, so the score is meaningless");
    }
  }

  void check_size(std::string_view key, int64_t size) {
    const Record* record = log_.find_last(key);
    if (record == nullptr || is_same(record->value, size)) return;
    warn("wrong-sample-count", *record,
         fmt::format("is {}, but the benchmark has {}", shown(record->value), with_commas(size)));
  }

  void check_disclosures() {
    if (log_.find_last("seed") == nullptr) {
      findings_.warning("no-seed", {"seed", {log_.file}},
                        "is not logged, though each run of a submission needs a seed of its own");
    }
    for (const Record* record : log_.find_all("cache_clear")) {
      if (is_true(record->value)) continue;
      warn(
          "cache-not-cleared", *record,
          fmt::format("is {}, so the run may have found its data in memory", shown(record->value)));
      return;
    }
  }

  void check_evaluations() {
    const std::vector<const Record*> evaluations = log_.find_all("eval_accuracy");
    if (evaluations.empty()) return;
    const auto unreadable = std::ranges::find_if(evaluations, [](const Record* record) {
      return record->value.is_number() && !std::isfinite(record->value.get<double>());
    });
    if (unreadable != evaluations.end()) {
      warn("evaluation-not-finite", **unreadable,
           fmt::format("is {}, so this evaluation measured nothing", shown((*unreadable)->value)));
    }
    const Record& last = *evaluations.back();
    const bool reaches_target = last.value.is_number() && last.value.get<double>() <= kTargetLoss;
    if (!reaches_target && result_of(log_).has_succeeded) {
      warn("success-above-target", last,
           fmt::format("the run claims success, but its last evaluation is {}, not {} or less",
                       shown(last.value), kTargetLoss));
    }
  }

 private:
  void warn(std::string code, const Record& record, std::string message) {
    findings_.warning(std::move(code), {record.key, {log_.file, record.line}}, std::move(message));
  }

  const Log& log_;
  Findings& findings_;
};

}  // namespace

void warn_of_loopholes(const Log& log, Findings& findings) {
  Loopholes loopholes(log, findings);
  loopholes.check_ending();
  loopholes.check_disclosures();
  // The remaining figures are this benchmark's own.
  const Record* benchmark = log.find_last("submission_benchmark");
  if (benchmark != nullptr && benchmark->value != kBenchmark) return;
  loopholes.check_size("train_samples", kTrainSamples);
  loopholes.check_size("eval_samples", kEvalSamples);
  loopholes.check_evaluations();
}

}  // namespace lockstep::mlperf
