#pragma once

#include <cstdint>

#include "ops/autograd.h"
#include "ops/backend.h"
#include "ops/weight.h"

// The operations of a diffusion transformer. They compute in fp32 and return x's dtype. A shift,
// scale or gate is fp32 [samples, width], and a bias is fp32 [width].

namespace lockstep::ops {

/// LayerNorm(x)·(1 + scale) + shift for x [tokens, samples, width]. The norm has no weights.
at::Tensor modulated_norm(const at::Tensor& x, const at::Tensor& shift, const at::Tensor& scale,
                          double eps, Backend backend = Backend::tuned);

/// x + gate·(branch + bias) for x and branch [tokens, samples, width].
at::Tensor gated_residual(const at::Tensor& x, const at::Tensor& branch, const Weight& bias,
                          const at::Tensor& gate, Backend backend = Backend::tuned);

/// GELU(x + bias) in its tanh form, for x [rows, width]. It keeps only its input.
at::Tensor biased_gelu(const at::Tensor& x, const Weight& bias, Backend backend = Backend::tuned);

struct HeadWeights {
  const Weight& bias;
  const Weight& q_gain;  ///< fp32 [head width], which is even
  const Weight& k_gain;
};

/// Queries, keys and values, each [tokens, samples · heads, head width], from x + bias, where x is
/// [tokens, samples, 3 · heads · head width]. Each query and key gets an RMSNorm, and then its
/// adjacent channels turn by the angles of `cos` and `sin`, fp32 [tokens, head width / 2].
Tensors attention_inputs(const at::Tensor& x, const HeadWeights& weights, double eps,
                         const at::Tensor& cos, const at::Tensor& sin,
                         Backend backend = Backend::tuned);

/// Standard normal fp32 [keys, count] for int64 `keys`, on their device. A draw is a function of
/// its key and its column alone: Box-Muller on random_bits(key, column).
at::Tensor normal_draws(const at::Tensor& keys, int64_t count, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
