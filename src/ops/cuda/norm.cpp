#include <ATen/ATen.h>

#include "ops/cuda/fused.h"

namespace lockstep::ops::cuda {
namespace {

/// The operator has one dtype for all its arguments, and a weight and its gradient must stay fp32.
at::Tensor in_fp32(In x) { return x.to(at::kFloat).contiguous(); }

}  // namespace

void rms_norm(In x, In weight, double eps, Out y, Out reciprocal) {
  const auto [normed, factors] = at::_fused_rms_norm(in_fp32(x), {x.size(2)}, weight, eps);
  y.copy_(normed);
  reciprocal.copy_(factors.view_as(reciprocal));
}

void rms_norm_backward(In x, In weight, In reciprocal, In y_grad, Out x_grad, Out weight_grad) {
  const auto [of_x, of_weight] =
      at::_fused_rms_norm_backward(in_fp32(y_grad), in_fp32(x), {x.size(2)},
                                   reciprocal.unsqueeze(2), weight, {true, weight_grad.defined()});
  x_grad.copy_(of_x);
  if (weight_grad.defined() && x.numel() > 0) weight_grad.add_(of_weight);
}

}  // namespace lockstep::ops::cuda
