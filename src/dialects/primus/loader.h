#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "recipe/recipe.h"

// Primus reads through Energon, which gives each worker an equal run of the samples and an equal
// share of the rank's batches. A run that does not fit its share is cut short, in silence.

namespace lockstep::primus {

struct LoaderShape {
  int64_t samples = 0;
  int64_t data_ranks = 1;
  int64_t micro_batch = 1;
};

/// How many samples Energon yields in an evaluation that has just enough batches for all.
int64_t samples_read_by_energon(const LoaderShape& shape, int64_t workers);

/// If the recipe came from an experiment for Primus, reports the validation samples that Primus
/// would lose on this many ranks; without a count, on as many as take one micro-batch a step.
void compare_with_energon(const Recipe& recipe, const std::vector<std::string>& overrides,
                          std::optional<int> ranks, Findings& findings);

}  // namespace lockstep::primus
