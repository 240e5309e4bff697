#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/finding.h"
#include "engine/observer.h"

namespace lockstep {

constexpr std::string_view kEvalLossNotFinite =
    "the evaluation's loss is not finite; check the evaluation data, and if that is sound, go back "
    "to earlier weights";

/// A task's own metrics, an indented line for each.
std::string describe_metrics(const Json& metrics);

/// Progress and messages for a person. On a terminal one line is rewritten; in a log each step has
/// a plain line of its own.
class Console final : public Observer {
 public:
  /// A null stream makes it silent, as on all ranks but the first.
  explicit Console(std::FILE* stream);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() override;

  void say(std::string_view message);
  /// The warnings and notes. Errors are thrown, not reported.
  void report(const Findings& findings);
  void expect_steps(int64_t total) { total_steps_ = total; }

  void on_step(const StepReport& report) override;
  void on_evaluation(const EvalReport& report) override;

 private:
  void end_progress_line() noexcept;

  std::FILE* stream_;
  bool is_terminal_;
  bool is_mid_line_ = false;
  int64_t total_steps_ = 0;
  double usual_seconds_ = 0;
};

}  // namespace lockstep
