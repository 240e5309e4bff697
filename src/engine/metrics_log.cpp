#include "engine/metrics_log.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "engine/output.h"

namespace lockstep {
namespace {

/// Other programs put a host's name into theirs.
bool is_own_event_file(std::string_view name) {
  constexpr std::string_view kStart = "events.out.tfevents.";
  return name.starts_with(kStart) && std::ranges::count(name, '.') == 5 &&
         name.find_first_not_of("0123456789.", kStart.size()) == std::string_view::npos;
}

void remove_event_files(const Path& folder) {
  if (!exists(folder)) return;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (is_own_event_file(entry.path().filename().string())) remove(entry.path());
  }
}

Json parse_line(std::string_view text, const Path& file, int64_t number) {
  Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!line.is_object() || !line.contains("step") || !line["step"].is_number_integer()) {
    throw InputError("{}:{}: this is not a line of metrics; mend or remove it", file.string(),
                     number);
  }
  return line;
}

/// Visits the lines up to those of `last_step`, and returns their length. A last line without its
/// end was cut short by a kill, after the checkpoint's step.
size_t visit_lines(std::string_view text, const Path& file, int64_t last_step,
                   const std::function<void(const Json&)>& visit) {
  size_t length = 0;
  for (int64_t number = 1;; ++number) {
    const size_t end = text.find('\n', length);
    if (end == std::string::npos) return length;
    const Json line = parse_line(text.substr(length, end - length), file, number);
    if (line["step"] > last_step) return length;
    visit(line);
    length = end + 1;
  }
}

}  // namespace

std::optional<double> logged_eval_loss(const Path& output, int64_t step) {
  const Path file = output / kMetricsFile;
  if (!exists(file)) return std::nullopt;
  std::optional<double> loss;
  visit_lines(read_file(file), file, step, [&](const Json& line) {
    if (line["step"] == step && line.value("eval_loss", Json()).is_number()) {
      loss = line["eval_loss"].get<double>();
    }
  });
  return loss;
}

Json to_json(const StepReport& report) {
  Json line{{"step", report.progress.step}};
  for (const auto& [name, mean] : report.losses) line[name] = mean;
  line.update({{"grad_norm", report.grad_norm},
               {"lr", report.lr},
               {"tokens", report.counts.tokens},
               {"targets", report.counts.terms.front()},
               {"rows", report.counts.rows},
               {"total_samples", report.progress.samples},
               {"total_tokens", report.progress.tokens},
               {"seconds", report.seconds},
               {"peak_bytes", report.peak_bytes}});
  line.update(report.metrics);
  return line;
}

Json to_json(const EvalReport& report) {
  Json line{{"step", report.step},
            {"eval_loss", report.loss},
            {"eval_samples", report.counts.samples},
            {"eval_rows", report.counts.rows},
            {"eval_targets", report.counts.terms.front()}};
  line.update(report.metrics);
  return line;
}

MetricsLog::MetricsLog(const Path& output, int64_t resumed_step) {
  const Path file = output / kMetricsFile;
  const std::string earlier = resumed_step > 0 && exists(file) ? read_file(file) : "";
  // A line that cannot be read is found before anything is removed.
  const size_t kept = visit_lines(earlier, file, resumed_step, [](const Json& /*line*/) {});
  remove_event_files(output / "tensorboard");
  events_.emplace(output / "tensorboard");
  visit_lines(earlier, file, resumed_step, [&](const Json& line) { record(line); });
  write_atomically(file, std::string_view(earlier).substr(0, kept));
  lines_.emplace(file, OutputFile::Mode::append);
}

void MetricsLog::append(const Json& line) {
  lines_->write(line.dump() + "\n");
  record(line);
}

void MetricsLog::record(const Json& line) {
  const auto step = line["step"].get<int64_t>();
  for (const auto& [name, value] : line.items()) {
    if (name == "step" || !value.is_number()) continue;
    events_->add_scalar(name, step, value.get<double>());
  }
  if (line.contains("eval_loss")) {
    totals_.last_evaluation = line;
    return;
  }
  const int64_t rows = line.value("rows", int64_t{0});
  totals_.least_rows = totals_.last_step.is_null() ? rows : std::min(totals_.least_rows, rows);
  totals_.most_rows = std::max(totals_.most_rows, rows);
  totals_.peak_bytes = std::max(totals_.peak_bytes, line.value("peak_bytes", int64_t{0}));
  totals_.rows += rows;
  totals_.tokens += line.value("tokens", int64_t{0});
  totals_.seconds += line.value("seconds", 0.0);
  totals_.last_step = line;
}

}  // namespace lockstep
