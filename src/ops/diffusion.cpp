#include "ops/diffusion.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/diffusion_kernels.h"

namespace lockstep::ops {
namespace {

at::Tensor dense_values(const at::Tensor& x) { return x.detach().contiguous(); }

/// Room for two sums over the tokens of x.
at::Tensor empty_token_sums(const at::Tensor& x) {
  return empty_fp32({x.size(1), 2 * x.size(2)}, x);
}

}  // namespace

at::Tensor modulated_norm(const at::Tensor& x, const at::Tensor& shift, const at::Tensor& scale,
                          double eps, Backend backend) {
  const Arguments check("modulated_norm", x);
  check.activation("x", x, {kAny, kAny, kAny});
  check.tensor("shift", shift, at::kFloat, {x.size(1), x.size(2)});
  check.tensor("scale", scale, at::kFloat, shift.sizes());
  const at::Tensor input = dense_values(x);
  const at::Tensor scales = dense_values(scale);
  const at::Tensor moments = empty_fp32({x.size(0), x.size(1), 2}, x);
  const auto forward = [&] {
    const at::Tensor y = at::empty(x.sizes(), x.options());
    const auto kernel = pick(backend, x, cpu::modulated_norm, reference::modulated_norm);
    kernel(input, dense_values(shift), scales, eps, y, moments);
    return Tensors{y};
  };
  const auto backward = [input, scales, moments, backend](const Tensors& grads) {
    const at::Tensor x_grad = at::empty(input.sizes(), input.options());
    const at::Tensor sums = empty_token_sums(input);
    const auto kernel =
        pick(backend, input, cpu::modulated_norm_backward, reference::modulated_norm_backward);
    kernel(input, scales, moments, grads[0].contiguous(), x_grad, sums);
    const Tensors halves = sums.chunk(2, 1);
    return Tensors{x_grad, halves[0], halves[1]};
  };
  return differentiable({x, shift, scale}, forward, backward).front();
}

at::Tensor gated_residual(const at::Tensor& x, const at::Tensor& branch, const Weight& bias,
                          const at::Tensor& gate, Backend backend) {
  const Arguments check("gated_residual", x);
  check.activation("x", x, {kAny, kAny, kAny});
  check.tensor("branch", branch, x.scalar_type(), x.sizes());
  check.weight("bias", bias, at::kFloat, {x.size(2)});
  check.tensor("gate", gate, at::kFloat, {x.size(1), x.size(2)});
  const at::Tensor addend = dense_values(branch);
  const at::Tensor gates = dense_values(gate);
  const auto forward = [&] {
    const at::Tensor y = at::empty(x.sizes(), x.options());
    const auto kernel = pick(backend, x, cpu::gated_residual, reference::gated_residual);
    kernel(dense_values(x), addend, bias.value, gates, y);
    return Tensors{y};
  };
  const auto backward = [addend, gates, &bias, backend](const Tensors& grads) {
    const at::Tensor branch_grad = at::empty(addend.sizes(), addend.options());
    const at::Tensor sums = empty_token_sums(addend);
    const auto kernel =
        pick(backend, addend, cpu::gated_residual_backward, reference::gated_residual_backward);
    kernel(addend, gates, grads[0].contiguous(), branch_grad, sums);
    const Tensors halves = sums.chunk(2, 1);
    if (bias.grad.defined()) bias.grad.add_((halves[0] * gates).sum(0));
    return Tensors{grads[0], branch_grad, halves[1] + (halves[0] * bias.value)};
  };
  return differentiable({x, branch, gate}, forward, backward).front();
}

at::Tensor biased_gelu(const at::Tensor& x, const Weight& bias, Backend backend) {
  const Arguments check("biased_gelu", x);
  check.activation("x", x, {kAny, kAny});
  check.weight("bias", bias, at::kFloat, {x.size(1)});
  const at::Tensor input = dense_values(x);
  const auto forward = [&] {
    at::Tensor y = at::empty(x.sizes(), x.options());
    pick(backend, x, cpu::biased_gelu, reference::biased_gelu)(input, bias.value, y);
    return y;
  };
  return differentiable(x, forward, [input, &bias, backend](const at::Tensor& grad) {
    at::Tensor x_grad = at::empty(input.sizes(), input.options());
    const auto kernel =
        pick(backend, input, cpu::biased_gelu_backward, reference::biased_gelu_backward);
    kernel(input, bias.value, with_dense_rows(grad), x_grad, bias.grad);
    return x_grad;
  });
}

Tensors attention_inputs(const at::Tensor& x, const HeadWeights& weights, double eps,
                         const at::Tensor& cos, const at::Tensor& sin, Backend backend) {
  const Arguments check("attention_inputs", x);
  check.activation("x", x, {kAny, kAny, kAny});
  check.contiguous("cos", cos, at::kFloat, {x.size(0), kAny});
  check.contiguous("sin", sin, at::kFloat, cos.sizes());
  const int64_t width = 2 * cos.size(1);
  check.weight("q_gain", weights.q_gain, at::kFloat, {width});
  check.weight("k_gain", weights.k_gain, at::kFloat, {width});
  const int64_t heads = x.size(2) / std::max<int64_t>(1, 3 * width);
  check.activation("x", x, {kAny, kAny, 3 * heads * width});
  check.weight("bias", weights.bias, at::kFloat, {x.size(2)});
  const auto packed = [input = dense_values(x), weights, cos, sin, eps] {
    return PackedHeads{
        input, weights.bias.value, weights.q_gain.value, weights.k_gain.value, cos, sin, eps};
  };
  const auto forward = [&] {
    Tensors qkv(3);
    for (at::Tensor& part : qkv)
      part = at::empty({x.size(0), x.size(1) * heads, width}, x.options());
    pick(backend, x, cpu::unpack_heads, reference::unpack_heads)(packed(), qkv);
    return qkv;
  };
  return differentiable({x}, forward, [packed, weights, width, backend](Tensors grads) {
    const PackedHeads now = packed();
    for (at::Tensor& grad : grads) grad = grad.contiguous();
    const at::Tensor x_grad = at::empty(now.x.sizes(), now.x.options());
    const at::Tensor sums = empty_fp32({now.x.size(2) + (2 * width)}, now.x);
    const auto kernel =
        pick(backend, now.x, cpu::unpack_heads_backward, reference::unpack_heads_backward);
    kernel(now, grads, x_grad, sums);
    int64_t first = 0;
    for (const Weight* weight : {&weights.bias, &weights.q_gain, &weights.k_gain}) {
      if (weight->grad.defined()) weight->grad.add_(sums.narrow(0, first, weight->value.size(0)));
      first += weight->value.size(0);
    }
    return Tensors{x_grad};
  });
}

at::Tensor normal_draws(const at::Tensor& keys, int64_t count, Backend backend) {
  Arguments("normal_draws", keys).contiguous("keys", keys, at::kLong, {kAny});
  at::Tensor draws = empty_fp32({keys.size(0), count}, keys);
  pick(backend, keys, cpu::normal_draws, reference::normal_draws)(keys, draws);
  return draws;
}

}  // namespace lockstep::ops
