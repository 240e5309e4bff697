#include "engine/console.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <string>
#include <vector>

#include "base/json_text.h"
#include "base/text.h"

namespace lockstep {
namespace {

std::string as_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  if (whole < 86'400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86'400, whole / 3600 % 24);
}

std::string as_metric(const Json& value) {
  if (value.is_number_float()) return fmt::format("{:.5g}", value.get<double>());
  if (!value.is_array()) return json_text(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(as_metric(item));
  return fmt::format("{}", fmt::join(items, " "));
}

std::string as_speed(const StepReport& report) {
  const bool has_tokens = report.counts.tokens > 0;
  const auto amount =
      static_cast<double>(has_tokens ? report.counts.tokens : report.counts.samples);
  return fmt::format("{} {}/s", with_commas(std::llround(amount / report.seconds)),
                     has_tokens ? "tokens" : "samples");
}

}  // namespace

std::string describe_metrics(const Json& metrics) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : metrics.items()) {
    lines.push_back(fmt::format("  {}: {}", name, as_metric(value)));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

Console::Console(std::FILE* stream)
    : stream_(stream), is_terminal_(stream != nullptr && isatty(fileno(stream)) != 0) {}

Console::~Console() { end_progress_line(); }

void Console::end_progress_line() noexcept {
  if (is_mid_line_) std::fputc('\n', stream_);
  is_mid_line_ = false;
}

void Console::say(std::string_view message) {
  if (stream_ == nullptr) return;
  end_progress_line();
  // A message that nobody reads any more is no reason to lose the run.
  std::fputs(fmt::format("{}\n", message).c_str(), stream_);
}

void Console::report(const Findings& findings) {
  for (const Severity severity : {Severity::note, Severity::warning}) {
    for (const Finding& finding : findings.all()) {
      if (finding.severity == severity) say(to_string(finding));
    }
  }
}

void Console::on_step(const StepReport& report) {
  constexpr double kWeightOfNewest = 0.2;
  usual_seconds_ =
      std::lerp(usual_seconds_, report.seconds, usual_seconds_ > 0 ? kWeightOfNewest : 1);
  const int64_t step = report.progress.step;
  const std::string line = fmt::format(
      "step {}/{}  loss {:.4f}  norm {:.3g}  lr {:.2e}  {}  {} left", step, total_steps_,
      report.losses.front().second, report.grad_norm, report.lr, as_speed(report),
      as_duration(usual_seconds_ * static_cast<double>(total_steps_ - step)));
  if (!is_terminal_) return say(line);
  std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stream_);
  std::fflush(stream_);
  is_mid_line_ = true;
}

void Console::on_evaluation(const EvalReport& report) {
  say(fmt::format("step {}  eval loss {:.4f} over {} samples", report.step, report.loss,
                  with_commas(report.counts.samples)));
  if (!report.metrics.empty()) say(describe_metrics(report.metrics));
  // The fault may lie in the evaluation data alone, so the run goes on.
  if (!std::isfinite(report.loss)) say(fmt::format("warning: {}", kEvalLossNotFinite));
}

}  // namespace lockstep
