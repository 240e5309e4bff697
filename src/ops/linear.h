#pragma once

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// x [tokens, in] · weight [out, in]ᵀ, in x's dtype. The weight has that dtype too.
at::Tensor linear(const at::Tensor& x, const Weight& weight);

/// x [tokens, width] + bias [width], in x's dtype. The bias is fp32.
at::Tensor add_bias(const at::Tensor& x, const Weight& bias);

/// Rows `ids` [tokens] (int64) of a table of which `weight` holds the rows from `first_row` on;
/// zeros for the ids that it does not hold. In the weight's dtype.
at::Tensor embedding(const at::Tensor& ids, const Weight& weight, int64_t first_row,
                     Backend backend = Backend::tuned);

}  // namespace lockstep::ops
