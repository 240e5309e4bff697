#include <ATen/ATen.h>

#include <cmath>

#include "ops/kernels.h"

namespace lockstep::ops::reference {
namespace {

/// Flat buffers are worked through in pieces, which bounds the temporaries.
std::vector<at::Tensor> pieces(const at::Tensor& tensor) { return tensor.flatten().split(1 << 24); }

}  // namespace

void adamw_update(In grad, const AdamwStep& step, Out weight, Out mean, Out variance) {
  const double mean_correction = 1 - std::pow(step.beta1, step.step);
  const double deviation_correction = std::sqrt(1 - std::pow(step.beta2, step.step));
  const auto grads = pieces(grad);
  const auto weights = pieces(weight);
  const auto means = pieces(mean);
  const auto variances = pieces(variance);
  for (size_t piece = 0; piece < grads.size(); ++piece) {
    const at::Tensor scaled = grads[piece] * step.gradient_scale;
    means[piece].lerp_(scaled, 1 - step.beta1);
    variances[piece].mul_(step.beta2).addcmul_(scaled, scaled, 1 - step.beta2);
    const at::Tensor deviation = variances[piece].sqrt().div_(deviation_correction).add_(step.eps);
    weights[piece].mul_(1 - (step.lr * step.weight_decay));
    weights[piece].addcdiv_(means[piece], deviation, -step.lr / mean_correction);
  }
}

void sum_of_squares(In tensor, Out sum) {
  sum.zero_();
  for (const at::Tensor& piece : pieces(tensor)) sum.add_(piece.to(at::kDouble).square_().sum());
}

}  // namespace lockstep::ops::reference
