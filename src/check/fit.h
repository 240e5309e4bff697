#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/timing.h"

namespace lockstep {

struct FitRequest {
  int ranks = 1;
  int64_t memory = 0;  ///< A rank's, in bytes.
  int most_results = 10;
  Hardware hardware;
};

struct Fit {
  Recipe recipe;
  Layout layout;
  int micro_batches = 0;
  int64_t peak_bytes = 0;  ///< As `check` gives it for the largest stage.
  double step_seconds = 0;
  std::vector<std::string> overrides;
};

struct FitReport {
  FitRequest request;
  int64_t tokens_per_step = 0;
  int64_t layouts_tried = 0;  ///< Those that the model and the batch divide by.
  /// No layout needs less than this.
  std::optional<int64_t> least_bytes;
  std::vector<Fit> fits;  ///< Fastest first, each layout with the least recompute that fits.
};

/// Searches degrees, stages and recompute, and keeps every other setting of `recipe`. Throws if
/// those have errors.
FitReport fit(const Recipe& recipe, const FitRequest& request);

std::string explain_no_fit(const FitReport& report, const Recipe& recipe);
std::string to_string(const FitReport& report);
Json to_json(const FitReport& report);

}  // namespace lockstep
