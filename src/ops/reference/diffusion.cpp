#include <ATen/ATen.h>

#include <numbers>

#include "ops/diffusion_kernels.h"
#include "ops/reference/random.h"

namespace lockstep::ops::reference {
namespace {

at::Tensor standardised(const at::Tensor& x, const at::Tensor& moments) {
  return (x - moments.narrow(2, 0, 1)).mul_(moments.narrow(2, 1, 1));
}

/// The queries (0), keys (1) or values (2) with their bias, in fp32 and in their final shape.
at::Tensor biased_heads(const PackedHeads& packed, int64_t part) {
  const at::Tensor biased = packed.x.chunk(3, 2)[part] + packed.bias.chunk(3)[part];
  return biased.flatten(1).unflatten(1, {-1, packed.q_gain.size(0)});
}

at::Tensor turned_heads(const at::Tensor& x, const PackedHeads& packed, float direction) {
  at::Tensor y = at::empty(x.sizes(), x.options().dtype(at::kFloat));
  rotate(x, {packed.cos, packed.sin, RopePairs::adjacent}, direction, y);
  return y;
}

at::Tensor reciprocal_rms(const at::Tensor& x, double eps) {
  return (x.square().mean(2) + eps).rsqrt();
}

}  // namespace

void modulated_norm(In x, In shift, In scale, double eps, Out y, Out moments) {
  const at::Tensor wide = x.to(at::kFloat);
  const at::Tensor mean = wide.mean(2, /*keepdim=*/true);
  const at::Tensor variance = (wide - mean).square_().mean(2, /*keepdim=*/true);
  moments.copy_(at::cat({mean, (variance + eps).rsqrt()}, 2));
  y.copy_(standardised(wide, moments).mul_(scale + 1).add_(shift));
}

void modulated_norm_backward(In x, In scale, In moments, In y_grad, Out x_grad, Out sums) {
  const at::Tensor normed = standardised(x, moments);
  sums.copy_(at::cat({y_grad.sum(0, /*keepdim=*/false, at::kFloat), (y_grad * normed).sum(0)}, 1));
  const at::Tensor normed_grad = y_grad * (scale + 1);
  const at::Tensor along_x = (normed_grad * normed).mean(2, /*keepdim=*/true);
  const at::Tensor centred = normed_grad - normed_grad.mean(2, /*keepdim=*/true);
  x_grad.copy_((centred - (normed * along_x)) * moments.narrow(2, 1, 1));
}

void gated_residual(In x, In branch, In bias, In gate, Out y) {
  y.copy_((branch + bias).mul_(gate).add_(x));
}

void gated_residual_backward(In branch, In gate, In y_grad, Out branch_grad, Out sums) {
  const at::Tensor wide = y_grad.to(at::kFloat);
  branch_grad.copy_(wide * gate);
  sums.copy_(at::cat({wide.sum(0), (wide * branch).sum(0)}, 1));
}

void biased_gelu(In x, In bias, Out y) { y.copy_(at::gelu(x + bias, "tanh")); }

void biased_gelu_backward(In x, In bias, In y_grad, Out x_grad, Out bias_grad) {
  const at::Tensor grad = at::gelu_backward(y_grad.to(at::kFloat), x + bias, "tanh");
  x_grad.copy_(grad);
  if (bias_grad.defined()) bias_grad.add_(grad.sum(0));
}

void unpack_heads(const PackedHeads& packed, const Tensors& qkv) {
  for (const int64_t part : {0, 1}) {
    const at::Tensor x = biased_heads(packed, part);
    x.mul_(reciprocal_rms(x, packed.eps).unsqueeze(2))
        .mul_(part == 0 ? packed.q_gain : packed.k_gain);
    qkv[part].copy_(turned_heads(x, packed, 1));
  }
  qkv[2].copy_(biased_heads(packed, 2));
}

void unpack_heads_backward(const PackedHeads& packed, const Tensors& qkv_grads, Out x_grad,
                           Out sums) {
  const int64_t columns = x_grad.size(2);
  const Tensors gain_grads = sums.zero_().slice(0, columns).chunk(2);
  for (const int64_t part : {0, 1, 2}) {
    at::Tensor grad = qkv_grads[part];
    if (part < 2) {
      const at::Tensor x = biased_heads(packed, part);
      grad = turned_heads(grad, packed, -1);
      rms_norm_backward(x, part == 0 ? packed.q_gain : packed.k_gain, reciprocal_rms(x, packed.eps),
                        grad, grad, gain_grads[part]);
    }
    const at::Tensor of_rows = grad.view({x_grad.size(0), x_grad.size(1), columns / 3});
    x_grad.chunk(3, 2)[part].copy_(of_rows);
    sums.slice(0, 0, columns)
        .chunk(3)[part]
        .copy_(of_rows.flatten(0, 1).sum(0, /*keepdim=*/false, at::kFloat));
  }
}

void normal_draws(In keys, Out draws) {
  const at::Tensor bits = random_bits(keys.unsqueeze(1), at::arange(draws.size(1), keys.options()));
  const auto low_half = [](const at::Tensor& word) {
    return word.bitwise_and(int64_t{0xffffffff}).to(at::kFloat);
  };
  const at::Tensor radius = (low_half(at::bitwise_right_shift(bits, 32)) + 1) * 0x1p-32;
  const at::Tensor angle = low_half(bits) * (0x1p-31 * std::numbers::pi);
  draws.copy_((radius.log() * -2).sqrt_().mul_(angle.cos()));
}

}  // namespace lockstep::ops::reference
