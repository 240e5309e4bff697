#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "ops/attention.h"

namespace lockstep::ops {

/// attention() for a few queries of each sequence, without dropout or a gradient. k and v are
/// contiguous and are read in place. On the CPU a query's result does not depend on the others.
at::Tensor cached_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const std::shared_ptr<const KeyRanges>& mask, double scale);

namespace cpu {

/// Its kernel. q is fp32, contiguous and already scaled.
void attend_in_place(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const KeyRanges& mask, const at::Tensor& output);

}  // namespace cpu
}  // namespace lockstep::ops
