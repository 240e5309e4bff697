#include "mlperf/run_result.h"

#include <cmath>

namespace lockstep::mlperf {
namespace {

constexpr double kMillisecondsInAMinute = 60'000;

std::optional<double> finite_number_in(const Json& value) {
  if (!value.is_number() || !std::isfinite(value.get<double>())) return std::nullopt;
  return value.get<double>();
}

/// Up to the first moment at which both ends are known, as the official summary has it.
std::optional<double> minutes_of(const Log& log) {
  std::optional<double> start;
  std::optional<double> stop;
  for (const Record& record : log.records) {
    if (record.key == "run_start") start = record.time_ms;
    if (record.key == "run_stop") stop = record.time_ms;
    if (start && stop) return finite_number_in((*stop - *start) / kMillisecondsInAMinute);
  }
  return std::nullopt;
}

}  // namespace

Json metadata_of(const Record& record, const char* name) {
  return record.metadata.contains(name) ? record.metadata[name] : Json();
}

RunResult result_of(const Log& log) {
  RunResult result{.file = log.file, .minutes = minutes_of(log)};
  std::optional<double> samples;
  for (const Record& record : log.records) {
    if (record.key == "submission_benchmark") result.benchmark = record.value;
    if (record.key == "submission_division") result.division = record.value;
    if (record.key == "global_batch_size") result.global_batch = record.value;
    if (record.key == "seed") result.seeds.push_back(record.value);
    if (record.key == "eval_accuracy") {
      samples = finite_number_in(metadata_of(record, "samples_count"));
      if (result.first_loss.is_null()) result.first_loss = record.value;
      result.last_loss = record.value;
    }
    if (record.key == "run_stop") {
      result.has_stopped = true;
      result.has_succeeded = metadata_of(record, "status") == "success";
      result.samples_to_converge = result.has_succeeded ? samples : std::nullopt;
    }
  }
  return result;
}

Json to_json(const RunResult& result) {
  const auto or_null = [](std::optional<double> number) { return number ? Json(*number) : Json(); };
  return {{"file", result.file},
          {"seed", result.seeds.empty() ? Json() : result.seeds.front()},
          {"converged", result.samples_to_converge.has_value()},
          {"samples_to_converge", or_null(result.samples_to_converge)},
          {"minutes", or_null(result.minutes)},
          {"first_loss", result.first_loss},
          {"last_loss", result.last_loss}};
}

}  // namespace lockstep::mlperf
