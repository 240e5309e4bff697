#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "ops/backend.h"

namespace lockstep::ops {

struct AdamwStep {
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  double gradient_scale = 1;  ///< Applied to the gradient as it is read: the clipping factor.
  int64_t step = 1;           ///< From 1.
};

/// torch.optim.AdamW's update, in place, on contiguous fp32 tensors of one shape. An element's
/// result does not depend on its position, so shards and replicas agree bit for bit.
void adamw_update(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& mean,
                  const at::Tensor& variance, const AdamwStep& step,
                  Backend backend = Backend::tuned);

/// The sum of squares of a contiguous fp32 tensor, as an fp64 scalar on its device.
at::Tensor sum_of_squares(const at::Tensor& tensor, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
