#pragma once

#include "ops/autograd.h"
#include "ops/kernels.h"

// The kernels of a diffusion transformer, under the conventions of ops/kernels.h. Activations are
// [tokens, samples, width], and what each sample has once is fp32 [samples, width].

namespace lockstep::ops {

/// tanh GELU is x·σ(kGeluSlope·x·(1 + kGeluCubic·x²)).
constexpr float kGeluSlope = 1.5957691216057308F;
constexpr float kGeluCubic = 0.044715F;

/// The arguments of attention_inputs().
struct PackedHeads {
  at::Tensor x;
  at::Tensor bias;
  at::Tensor q_gain;
  at::Tensor k_gain;
  at::Tensor cos;
  at::Tensor sin;
  double eps = 0;
};

namespace reference {

/// `moments` is fp32 [tokens, samples, 2]: each row's mean and reciprocal deviation.
void modulated_norm(In x, In shift, In scale, double eps, Out y, Out moments);
/// `sums` is fp32 [samples, 2·width]: the gradients of the shift, then of the scale.
void modulated_norm_backward(In x, In scale, In moments, In y_grad, Out x_grad, Out sums);

void gated_residual(In x, In branch, In bias, In gate, Out y);
/// `sums` is fp32 [samples, 2·width]: over the tokens, y_grad, then y_grad·branch.
void gated_residual_backward(In branch, In gate, In y_grad, Out branch_grad, Out sums);

/// These take [rows, width].
void biased_gelu(In x, In bias, Out y);
/// `y_grad` needs only a dense last axis. Adds to `bias_grad`, if that is defined.
void biased_gelu_backward(In x, In bias, In y_grad, Out x_grad, Out bias_grad);

void unpack_heads(const PackedHeads& packed, const Tensors& qkv);
/// `sums` is one fp32 vector: the gradients of the bias and of the two gains.
void unpack_heads_backward(const PackedHeads& packed, const Tensors& qkv_grads, Out x_grad,
                           Out sums);

void normal_draws(In keys, Out draws);

}  // namespace reference

namespace cpu {

Twin<reference::modulated_norm> modulated_norm;
Twin<reference::modulated_norm_backward> modulated_norm_backward;
Twin<reference::gated_residual> gated_residual;
Twin<reference::gated_residual_backward> gated_residual_backward;
Twin<reference::biased_gelu> biased_gelu;
Twin<reference::biased_gelu_backward> biased_gelu_backward;
Twin<reference::unpack_heads> unpack_heads;
Twin<reference::unpack_heads_backward> unpack_heads_backward;
Twin<reference::normal_draws> normal_draws;

}  // namespace cpu
}  // namespace lockstep::ops
