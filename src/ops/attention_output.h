#pragma once

#include "ops/attention.h"

namespace lockstep::ops {

/// attention(…).output. A GPU's fused kernel cannot report the largest logits, so only this form
/// uses it.
at::Tensor attention_output(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
