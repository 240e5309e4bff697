#include <ATen/ATen.h>

#include "ops/cuda/fused.h"

namespace lockstep::ops::cuda {

void adamw_update(In grad, const AdamwStep& step, Out weight, Out mean, Out variance) {
  constexpr int64_t kPiece = int64_t{1} << 26;  // Bounds the scaled copy of the gradient.
  const at::Tensor number = at::full({}, step.step, weight.options());
  for (int64_t first = 0; first < weight.numel(); first += kPiece) {
    const auto piece = [first](In tensor) {
      return tensor.view({-1}).slice(0, first, first + kPiece);
    };
    // The operator can scale too, but would then overwrite the gradient.
    const at::Tensor scaled =
        step.gradient_scale == 1 ? piece(grad) : piece(grad) * step.gradient_scale;
    at::_fused_adamw_({piece(weight)}, {scaled}, {piece(mean)}, {piece(variance)},
                      /*max_exp_avg_sqs=*/{}, {number}, step.lr, step.beta1, step.beta2,
                      step.weight_decay, step.eps, /*amsgrad=*/false, /*maximize=*/false);
  }
}

}  // namespace lockstep::ops::cuda
