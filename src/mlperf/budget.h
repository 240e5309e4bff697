#pragma once

#include <array>
#include <cstdint>

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep::mlperf {

/// The samples after which the fastest and the slowest reference run converged.
struct ReferenceSpan {
  int64_t batch = 0;
  int64_t fastest = 0;
  int64_t slowest = 0;
};

/// Of ruleset 6.0.0. They are kept here so that checking a recipe needs no files of MLCommons.
constexpr std::array kReferenceSpans{
    ReferenceSpan{512, 7'077'888, 7'602'176}, ReferenceSpan{1024, 8'126'464, 8'912'896},
    ReferenceSpan{2048, 9'437'184, 12'320'768}, ReferenceSpan{4096, 13'893'632, 16'252'928}};

/// Warns if a recipe for the benchmark ends before its reference runs had converged.
void check_step_budget(const Recipe& recipe, Findings& findings);

}  // namespace lockstep::mlperf
