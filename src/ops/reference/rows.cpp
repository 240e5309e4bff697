// The kernels that treat each row by itself: RMSNorm, RoPE, SwiGLU, embedding and cross-entropy.

#include <ATen/ATen.h>

#include "ops/kernels.h"

namespace lockstep::ops::reference {
namespace {

at::Tensor lies_in(const at::Tensor& indices, int64_t size) {
  return (indices >= 0) & (indices < size);
}

/// The first (0) or second (1) channel of every pair.
at::Tensor pair_member(const at::Tensor& x, const Rotation& rotation, int64_t member) {
  const int64_t pairs = rotation.cos.size(1);
  const at::Tensor turned = x.narrow(2, rotation.first_channel, 2 * pairs);
  if (rotation.pairing == RopePairs::halves) return turned.narrow(2, member * pairs, pairs);
  return turned.slice(2, member, 2 * pairs, 2);
}

at::Tensor half(const at::Tensor& gate_up, int64_t which) {
  const int64_t inner = gate_up.size(1) / 2;
  return gate_up.narrow(1, which * inner, inner);
}

}  // namespace

void rms_norm(In x, In weight, double eps, Out y, Out reciprocal) {
  const at::Tensor wide = x.to(at::kFloat);
  reciprocal.copy_((wide.square().mean(2) + eps).rsqrt());
  y.copy_(wide * reciprocal.unsqueeze(2) * weight);
}

void rms_norm_backward(In x, In weight, In reciprocal, In y_grad, Out x_grad, Out weight_grad) {
  const at::Tensor normed = x * reciprocal.unsqueeze(2);
  if (weight_grad.defined()) weight_grad.add_((y_grad * normed).sum(at::IntArrayRef{0, 1}));
  const at::Tensor normed_grad = y_grad * weight;
  const at::Tensor along_x = (normed_grad * normed).mean(2, /*keepdim=*/true);
  x_grad.copy_((normed_grad - (normed * along_x)) * reciprocal.unsqueeze(2));
}

void rotate(In x, const Rotation& rotation, float direction, Out y) {
  const at::Tensor cos = rotation.cos.unsqueeze(1);
  const at::Tensor sin = rotation.sin.unsqueeze(1) * direction;
  const at::Tensor first = pair_member(x, rotation, 0);
  const at::Tensor second = pair_member(x, rotation, 1);
  y.copy_(x);
  pair_member(y, rotation, 0).copy_((first * cos) - (second * sin));
  pair_member(y, rotation, 1).copy_((second * cos) + (first * sin));
}

void swiglu(In gate_up, SwigluCurve curve, Out activation) {
  const auto [limit, gain, offset] = curve;
  const at::Tensor wide = gate_up.to(at::kFloat);
  const at::Tensor gate = half(wide, 0).clamp_max(limit);
  const at::Tensor up = half(wide, 1).clamp(-limit, limit).add_(offset);
  activation.copy_((gate * gain).sigmoid_().mul_(gate).mul_(up));
}

void swiglu_backward(In gate_up, SwigluCurve curve, In activation_grad, Out gate_up_grad) {
  const auto [limit, gain, offset] = curve;
  const at::Tensor wide = gate_up.to(at::kFloat);
  const at::Tensor sharpened = half(wide, 0).clamp_max(limit).mul_(gain);
  const at::Tensor up = half(wide, 1).clamp(-limit, limit).add_(offset);
  const at::Tensor gate_grad = at::silu_backward(activation_grad * up, sharpened);
  const at::Tensor up_grad = at::silu(sharpened).div_(gain).mul_(activation_grad);
  half(gate_up_grad, 0).copy_(gate_grad.masked_fill_(half(wide, 0) > limit, 0));
  half(gate_up_grad, 1).copy_(up_grad.masked_fill_(half(wide, 1).abs() > limit, 0));
}

void look_up(In table, In rows, Out y) {
  const int64_t size = table.size(0);
  if (size > 0) y.copy_(table.index_select(0, rows.clamp(0, size - 1)));
  y.masked_fill_(~lies_in(rows, size).unsqueeze(1), 0);
}

void look_up_backward(In y_grad, In rows, Out table_grad) {
  const int64_t size = table_grad.size(0);
  if (size == 0) return;
  const at::Tensor held = y_grad.to(at::kFloat).masked_fill(~lies_in(rows, size).unsqueeze(1), 0);
  const at::Tensor clamped = rows.clamp(0, size - 1);
  // Each of the two adds in a fixed order only on its own kind of device.
  if (table_grad.is_cpu()) {
    table_grad.index_add_(0, clamped, held);
  } else {
    at::Tensor target = table_grad;
    at::index_put_(target, {clamped}, held, /*accumulate=*/true);
  }
}

void log_sum_exp(In logits, Out result) { result.copy_(logits.logsumexp(1)); }

void cross_entropy(In log_sum_exp, In columns, std::optional<double> gradient_scale, Out logits,
                   Out losses) {
  const int64_t size = logits.size(1);
  if (size == 0) {
    losses.zero_();
    return;
  }
  const at::Tensor held = lies_in(columns, size);
  const at::Tensor clamped = columns.clamp(0, size - 1).unsqueeze(1);
  losses.copy_((log_sum_exp - logits.gather(1, clamped).squeeze(1)).masked_fill_(~held, 0));
  if (!gradient_scale) return;
  logits.sub_(log_sum_exp.unsqueeze(1)).exp_();
  logits.scatter_add_(1, clamped, -held.to(at::kFloat).unsqueeze(1)).mul_(*gradient_scale);
}

}  // namespace lockstep::ops::reference
