#pragma once

#include "ops/weight.h"

namespace lockstep::ops {

/// Each group of x [tokens, groups, in] times the transpose of its own block of weight
/// [groups·out, in]: [tokens, groups·out].
at::Tensor block_diagonal_linear(const at::Tensor& x, const Weight& weight);

}  // namespace lockstep::ops
