#pragma once

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// RMSNorm over the last axis of x ([tokens, width] or [tokens, heads, width], possibly a slice of
/// wider rows), computed in fp32 and returned in x's dtype. The weight is fp32 [width].
at::Tensor rms_norm(const at::Tensor& x, const Weight& weight, double eps,
                    Backend backend = Backend::tuned);

/// The same, scaled by 1 + weight.
at::Tensor rms_norm_about_one(const at::Tensor& x, const Weight& weight, double eps,
                              Backend backend = Backend::tuned);

/// The same, without a weight.
at::Tensor unscaled_rms_norm(const at::Tensor& x, double eps, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
