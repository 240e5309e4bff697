#pragma once

#include <cstdint>
#include <optional>

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// What happens to an activation's output between the forward and the backward pass.
enum class Activation : uint8_t { kept, recomputed };

struct SwigluOptions {
  std::optional<double> limit;  ///< Clamps gate ≤ limit and |up| ≤ limit.
  Activation activation = Activation::kept;
  double gate_gain = 1;  ///< With another, silu(gate) becomes gate·σ(gain·gate).
  double up_offset = 0;  ///< Added to `up` after its clamp.
};

/// silu(gate)·up for gate_up [tokens, 2·inner], gate first. It keeps only its input.
at::Tensor swiglu(const at::Tensor& gate_up, const SwigluOptions& options,
                  Backend backend = Backend::tuned);

/// (silu(gate)·up) · downᵀ for gate_up [tokens, 2·inner], gate first, and down [width, inner].
at::Tensor swiglu_down(const at::Tensor& gate_up, const Weight& down, const SwigluOptions& options,
                       Backend backend = Backend::tuned);

}  // namespace lockstep::ops
