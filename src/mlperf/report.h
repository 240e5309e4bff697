#pragma once

#include <string>

#include "mlperf/submission.h"

namespace lockstep::mlperf {

/// `passed`, `findings`, `runs`, `rcp` (null without a comparison) and `scaling_factor`.
Json to_json(const Verdict& verdict);

/// A table of the runs, the findings, the comparison with the reference, and the score if there is
/// one.
std::string to_string(const Verdict& verdict);

/// A line for each finding, errors first.
std::string list_findings(const Findings& findings);

}  // namespace lockstep::mlperf
