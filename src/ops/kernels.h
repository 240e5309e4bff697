#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "ops/adamw.h"
#include "ops/attention.h"
#include "ops/backend.h"
#include "ops/dropout.h"
#include "ops/rope.h"
#include "ops/routing.h"

// What the operations call once they have checked their arguments and allocated their results.
// Every kernel exists twice: tuned in cpu/, and as plain ATen in reference/. Results come last and
// are overwritten, unless a comment says that they are added to. Tensors are contiguous, except
// that `x` of a norm or a rotation needs only a dense last axis.

namespace lockstep::ops {

/// An element is dropped when this many of the top bits of its draw are below the threshold.
constexpr int kDropoutBits = 24;

inline int64_t dropout_threshold(const Dropout& dropout) {
  return static_cast<int64_t>(dropout.rate * (1 << kDropoutBits));
}

inline float dropout_gain(const Dropout& dropout) {
  return static_cast<float>(1 / (1 - dropout.rate));
}

/// The rows of one pass of attention. Its gradients have the same form.
struct AttentionRows {
  at::Tensor q;       ///< [queries, heads, width]
  at::Tensor k;       ///< fp32 [kv heads, keys, width]
  at::Tensor v;       ///< fp32 [kv heads, keys, value width]
  at::Tensor output;  ///< [queries, heads, value width]
};

/// The terms of new stream j = Σᵢ mix[i, j]·streams[i] + write[j]·output, or their gradients.
struct StreamTerms {
  at::Tensor streams;  ///< [tokens, n, width]
  at::Tensor mix;      ///< fp32 [tokens, n, m]
  at::Tensor output;   ///< [tokens, width]; undefined, with `write`, for no such term
  at::Tensor write;    ///< fp32 [tokens, m]
};

struct SinkhornSteps {
  int64_t iterations = 1;
  double eps = 0;
};

namespace signature {

using In = const at::Tensor&;
using Out = const at::Tensor&;

using AdamwUpdate = void(In grad, const AdamwStep& step, Out weight, Out mean, Out variance);
using SumOfSquares = void(In tensor, Out sum);

/// `log_sum_exp` is fp32 [heads, queries], and 0 for a query that sees no key. `maxima` has its
/// shape, and holds each query's largest logit.
using Attention = void(const AttentionRows& rows, const AttentionOptions& options, Out log_sum_exp,
                       Out maxima);
/// Reads grads.output, writes grads.q, and adds to grads.k and grads.v.
using AttentionBackward = void(const AttentionRows& rows, const AttentionOptions& options,
                               In log_sum_exp, const AttentionRows& grads);

using Drop = void(In x, const Dropout& settings, Out y);

/// Rows outside the table read as zeros.
using LookUp = void(In table, In rows, Out y);
/// Adds to `table_grad`.
using LookUpBackward = void(In y_grad, In rows, Out table_grad);

using LogSumExp = void(In logits, Out log_sum_exp);
/// A token whose column lies outside the logits has no loss here. Given a scale, the logits are
/// replaced by their gradient.
using CrossEntropy = void(In log_sum_exp, In columns, std::optional<double> gradient_scale,
                          Out logits, Out losses);

using MixStreams = void(const StreamTerms& terms, Out mixed);
using MixStreamsBackward = void(const StreamTerms& terms, In mixed_grad, const StreamTerms& grads);
using Sinkhorn = void(In logits, const SinkhornSteps& steps, Out mix);
using SinkhornBackward = void(In logits, const SinkhornSteps& steps, In mix_grad, Out logits_grad);

/// x is [tokens, heads, width], and `reciprocal` fp32 [tokens, heads].
using RmsNorm = void(In x, In weight, double eps, Out y, Out reciprocal);
/// Adds to `weight_grad`, if that is defined.
using RmsNormBackward = void(In x, In weight, In reciprocal, In y_grad, Out x_grad,
                             Out weight_grad);

/// A `direction` of −1 turns back.
using Rotate = void(In x, const Rotation& rotation, float direction, Out y);

using ChooseExperts = void(In scores, const ExpertChoice& choice, Out experts);
using OrderByExpert = void(In experts, const ExpertOrder& order);
/// For these two, undefined weights are ones.
using Spread = void(In x, In weights, In row_of_assignment, Out rows);
using Combine = void(In rows, In weights, In row_of_assignment, Out x);
/// Each token of x times each of its rows: fp32 [tokens, top_k].
using RowProducts = void(In rows, In x, In row_of_assignment, Out products);

/// An infinite `limit` clamps nothing.
using Swiglu = void(In gate_up, float limit, Out activation);
using SwigluBackward = void(In gate_up, float limit, In activation_grad, Out gate_up_grad);

}  // namespace signature

#define LOCKSTEP_DECLARE_KERNELS                      \
  signature::AdamwUpdate adamw_update;                \
  signature::SumOfSquares sum_of_squares;             \
  signature::Attention attention;                     \
  signature::AttentionBackward attention_backward;    \
  signature::Drop drop;                               \
  signature::LookUp look_up;                          \
  signature::LookUpBackward look_up_backward;         \
  signature::LogSumExp log_sum_exp;                   \
  signature::CrossEntropy cross_entropy;              \
  signature::MixStreams mix_streams;                  \
  signature::MixStreamsBackward mix_streams_backward; \
  signature::Sinkhorn sinkhorn;                       \
  signature::SinkhornBackward sinkhorn_backward;      \
  signature::RmsNorm rms_norm;                        \
  signature::RmsNormBackward rms_norm_backward;       \
  signature::Rotate rotate;                           \
  signature::ChooseExperts choose_experts;            \
  signature::OrderByExpert order_by_expert;           \
  signature::Spread spread;                           \
  signature::Combine combine;                         \
  signature::RowProducts row_products;                \
  signature::Swiglu swiglu;                           \
  signature::SwigluBackward swiglu_backward;

namespace reference {
LOCKSTEP_DECLARE_KERNELS
}

namespace cpu = reference;

#undef LOCKSTEP_DECLARE_KERNELS

template <typename... Args>
using Kernel = void (*)(Args...);

/// The kernel for the device that holds `tensor`. That for shape-only tensors does nothing.
template <typename... Args>
Kernel<Args...> pick(Backend backend, const at::Tensor& tensor, Kernel<Args...> for_cpu,
                     Kernel<Args...> plain) {
  if (tensor.is_meta()) return [](Args...) {};
  return tensor.is_cpu() && backend == Backend::tuned ? for_cpu : plain;
}

}  // namespace lockstep::ops
