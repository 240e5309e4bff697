#pragma once

#include <vector>

#include "data/rows.h"
#include "engine/task.h"
#include "models/config.h"

namespace lockstep {

bool has_experts(const ModelConfig& model);

/// The cross-entropy, then whichever of the multi-token and balance losses are on.
std::vector<TermWeight> lm_terms(const Recipe& recipe, const ModelConfig& model);

/// What one micro-batch holds, with the denominator of each term.
Counts count_rows(const std::vector<Row>& rows, const std::vector<TermWeight>& terms,
                  BalanceScope scope);

}  // namespace lockstep
