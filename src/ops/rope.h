#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "ops/backend.h"

namespace lockstep::ops {

enum class RopePairs : uint8_t {
  halves,    ///< Channel i turns with channel i + pairs.
  adjacent,  ///< Channel 2i turns with channel 2i + 1.
};

struct Rotation {
  at::Tensor cos;  ///< fp32 [tokens, pairs]
  at::Tensor sin;  ///< fp32 [tokens, pairs]
  RopePairs pairing = RopePairs::halves;
  int64_t first_channel = 0;  ///< Channels outside [first_channel, first_channel + 2·pairs) pass.
};

/// Rotates x [tokens, heads, width], which may be a slice of wider rows.
at::Tensor rope(const at::Tensor& x, const Rotation& rotation, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
