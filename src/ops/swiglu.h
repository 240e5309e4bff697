#pragma once

#include <optional>

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

struct SwigluOptions {
  std::optional<double> limit;  ///< Clamps gate ≤ limit and |up| ≤ limit.
  double gate_gain = 1;         ///< With another, silu(gate) becomes gate·σ(gain·gate).
  double up_offset = 0;         ///< Added to `up` after its clamp.
};

/// silu(gate)·up for gate_up [tokens, 2·inner], gate first. It keeps only its input.
at::Tensor swiglu(const at::Tensor& gate_up, const SwigluOptions& options,
                  Backend backend = Backend::tuned);

/// (silu(gate)·up) · downᵀ for gate_up [tokens, 2·inner], gate first, and down [width, inner].
/// It too keeps only its input: the activation costs less to compute again than to store.
at::Tensor swiglu_down(const at::Tensor& gate_up, const Weight& down, const SwigluOptions& options,
                       Backend backend = Backend::tuned);

}  // namespace lockstep::ops
