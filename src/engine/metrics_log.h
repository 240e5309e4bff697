#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"
#include "engine/observer.h"
#include "formats/tensorboard.h"
#include "recipe/node.h"

namespace lockstep {

/// A line of metrics.jsonl.
Json to_json(const StepReport& report);
Json to_json(const EvalReport& report);

/// The loss that a run's metrics.jsonl has for an evaluation after `step`, if there was one.
std::optional<double> logged_eval_loss(const Path& output, int64_t step);

/// What the lines of a log add up to.
struct LoggedTotals {
  int64_t least_rows = 0;  ///< In a step.
  int64_t most_rows = 0;
  int64_t peak_bytes = 0;
  int64_t rows = 0;
  int64_t tokens = 0;
  double seconds = 0;
  Json last_step;
  Json last_evaluation;
};

/// Keeps metrics.jsonl and the TensorBoard events of a run, on one rank.
class MetricsLog final : public Observer {
 public:
  /// Keeps what an earlier start logged up to `resumed_step`, and drops the rest: it will be
  /// redone.
  MetricsLog(const Path& output, int64_t resumed_step);

  void on_step(const StepReport& report) override { append(to_json(report)); }
  void on_evaluation(const EvalReport& report) override { append(to_json(report)); }

  const LoggedTotals& totals() const { return totals_; }

 private:
  void append(const Json& line);
  void record(const Json& line);

  std::optional<OutputFile> lines_;
  std::optional<EventFile> events_;
  LoggedTotals totals_;
};

}  // namespace lockstep
