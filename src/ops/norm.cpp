#include "ops/norm.h"

#include <ATen/ATen.h>

#include <functional>

#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/cuda/fused.h"
#include "ops/kernels.h"

namespace lockstep::ops {
namespace {

at::Tensor with_heads(const at::Tensor& x) { return x.dim() == 2 ? x.unsqueeze(1) : x; }

/// `gain` is called in each pass, and gives the factors and where to add their gradient.
at::Tensor normalise(const at::Tensor& x, const std::function<Weight()>& gain, double eps,
                     Backend backend) {
  const Arguments check("rms_norm", x);
  check.activation("x", with_heads(x), {kAny, kAny, kAny});
  const Weight factors = gain();
  check.weight("weight", factors, at::kFloat, {x.size(-1)});
  const at::Tensor input = with_heads(with_dense_rows(x));
  const at::Tensor reciprocal = empty_fp32({input.size(0), input.size(1)}, x);
  const auto forward = [&] {
    at::Tensor y = at::empty(x.sizes(), x.options());
    const auto kernel = cuda::serves(backend, x)
                            ? cuda::rms_norm
                            : pick(backend, x, cpu::rms_norm, reference::rms_norm);
    kernel(input, factors.value, eps, with_heads(y), reciprocal);
    return y;
  };
  return differentiable(x, forward, [input, reciprocal, gain, backend](const at::Tensor& grad) {
    const Weight weight = gain();
    at::Tensor x_grad = at::empty(grad.sizes(), grad.options());
    const auto kernel = cuda::serves(backend, grad) ? cuda::rms_norm_backward
                                                    : pick(backend, grad, cpu::rms_norm_backward,
                                                           reference::rms_norm_backward);
    kernel(input, weight.value, reciprocal, with_heads(grad.contiguous()), with_heads(x_grad),
           weight.grad);
    return x_grad;
  });
}

}  // namespace

at::Tensor rms_norm(const at::Tensor& x, const Weight& weight, double eps, Backend backend) {
  return normalise(x, [&weight] { return weight; }, eps, backend);
}

at::Tensor rms_norm_about_one(const at::Tensor& x, const Weight& weight, double eps,
                              Backend backend) {
  return normalise(x, [&weight] { return Weight{weight.value + 1, weight.grad}; }, eps, backend);
}

at::Tensor unscaled_rms_norm(const at::Tensor& x, double eps, Backend backend) {
  const at::Tensor ones = empty_fp32({x.size(-1)}, x).fill_(1);
  return normalise(x, [ones] { return Weight{ones}; }, eps, backend);
}

}  // namespace lockstep::ops
