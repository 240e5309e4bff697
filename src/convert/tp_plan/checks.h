#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/finding.h"
#include "convert/tp_plan/coverage.h"

// The parts of an audit, one to a file.

namespace lockstep::tp {

/// Unknown styles and rules that match nothing. It tells a misspelt rule from one for a variant
/// that this model is not.
void check_rules(const Coverage& coverage, Findings& findings);

/// Large tensors that every rank would hold whole.
void check_whole_tensors(const Coverage& coverage, Findings& findings);

/// Splits without a partner or without a sum, and norms that would see a part of their input.
void check_pairs(const Coverage& coverage, Findings& findings);

/// What the model's config says of attention.
struct HeadCounts {
  std::optional<int64_t> query;
  std::optional<int64_t> key_value;
};

/// Returns the degrees above 1 that divide every split. Without `degree`, there must be one.
std::vector<int64_t> check_division(const Coverage& coverage, const HeadCounts& heads,
                                    std::optional<int64_t> degree, Findings& findings);

}  // namespace lockstep::tp
