#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "mlperf/reference_points.h"
#include "mlperf/rulebook.h"
#include "mlperf/run_result.h"

// Verdicts on a folder of `result_*.txt`. Both only read it.

namespace lockstep::mlperf {

constexpr std::string_view kScalingFile = "scaling.json";

/// The runs' convergence beside the reference's.
struct Comparison {
  double batch = 0;
  double mean = 0;  ///< Samples to converge, without the fastest and the slowest run.
  ReferencePoint reference;

  /// What runs that converged faster than the reference multiply their time by.
  double scaling_factor() const { return std::max(1.0, reference.mean / mean); }
};

struct Verdict {
  Findings findings;  ///< It is a pass unless one is an error.
  std::vector<RunResult> runs;
  std::optional<Comparison> comparison;
  std::optional<double> minutes;  ///< The score, with the scaling factor applied.
  double scaling_factor = 1;
};

/// In the order of their numbers. Throws InputError if the folder cannot be read.
std::vector<Path> result_files(const Path& folder);

/// The RCP check, which refuses runs that converge too fast. It has an error exactly when the
/// official one fails. Both functions throw InputError if the folder has no results.
Verdict check_convergence(const Path& folder, const Rulebook& rulebook);

/// Checks each log and the convergence, and scores the runs. A submission that lacks runs or
/// shares seeds fails, but still has its minutes.
Verdict score_submission(const Path& folder, Rulebook& rulebook);

}  // namespace lockstep::mlperf
