#pragma once

#include <cstdint>
#include <vector>

#include "ops/backend.h"
#include "ops/swiglu.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// Each expert's SwiGLU MLP on its own consecutive `counts[e]` rows of x [rows, width]. Counts, and
/// `rows`, may be zero. gate_up [experts·2·inner, width] has each expert's gate rows, then its up
/// rows; down is [experts·width, inner].
at::Tensor expert_mlps(const at::Tensor& x, const std::vector<int64_t>& counts,
                       const Weight& gate_up, const Weight& down, const SwigluOptions& options,
                       Backend backend = Backend::tuned);

}  // namespace lockstep::ops
