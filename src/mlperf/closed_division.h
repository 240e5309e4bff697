#pragma once

#include <cstdint>

#include "base/finding.h"
#include "recipe/recipe.h"

// Where a run in MLPerf mode departs from the benchmark, told before it has cost anything. The
// official checker finds some of this afterwards, and cannot see the rest in a log. These are
// warnings, since small runs are welcome, and there are none in the open division.

namespace lockstep::mlperf {

void warn_of_other_settings(const Recipe& recipe, Findings& findings);

/// A split's size is 0 if it is not known.
struct RunSizes {
  int64_t parameters = 0;
  int64_t train_samples = 0;
  int64_t eval_samples = 0;
};

void warn_of_other_sizes(const Recipe& recipe, const RunSizes& sizes, Findings& findings);

}  // namespace lockstep::mlperf
