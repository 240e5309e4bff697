#include "ops/adamw.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/cuda/fused.h"
#include "ops/kernels.h"

namespace lockstep::ops {

void adamw_update(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& mean,
                  const at::Tensor& variance, const AdamwStep& step, Backend backend) {
  const Arguments check("adamw_update", weight);
  check.contiguous("weight", weight, at::kFloat, weight.sizes());
  check.contiguous("grad", grad, at::kFloat, weight.sizes());
  check.contiguous("mean", mean, at::kFloat, weight.sizes());
  check.contiguous("variance", variance, at::kFloat, weight.sizes());
  if (step.step < 1) throw Error("adamw_update: steps count from 1, but this is {}", step.step);
  const auto kernel = cuda::serves(backend, weight)
                          ? cuda::adamw_update
                          : pick(backend, weight, cpu::adamw_update, reference::adamw_update);
  kernel(grad, step, weight, mean, variance);
}

at::Tensor sum_of_squares(const at::Tensor& tensor, Backend backend) {
  Arguments("sum_of_squares", tensor).contiguous("tensor", tensor, at::kFloat, tensor.sizes());
  at::Tensor sum = at::empty({}, tensor.options().dtype(at::kDouble));
  pick(backend, tensor, cpu::sum_of_squares, reference::sum_of_squares)(tensor.detach(), sum);
  return sum;
}

}  // namespace lockstep::ops
