#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mlperf/mllog.h"

namespace lockstep::mlperf {

/// What a log says of its run. A Json is null, and an optional empty, where it says nothing.
struct RunResult {
  std::string file;
  Json benchmark;
  Json division;
  Json global_batch;
  std::vector<Json> seeds;
  bool has_stopped = false;
  bool has_succeeded = false;
  std::optional<double> samples_to_converge;  ///< At the last evaluation before a successful stop.
  std::optional<double> minutes;              ///< From run_start to run_stop.
  Json first_loss;
  Json last_loss;
};

RunResult result_of(const Log& log);

Json to_json(const RunResult& result);

/// Null if the record has no such entry.
Json metadata_of(const Record& record, const char* name);

}  // namespace lockstep::mlperf
