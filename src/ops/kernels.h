#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "ops/adamw.h"
#include "ops/attention.h"
#include "ops/backend.h"
#include "ops/block_choice.h"
#include "ops/dropout.h"
#include "ops/pooling.h"
#include "ops/rope.h"
#include "ops/routing.h"
#include "ops/sparse_attention.h"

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

/// In sparse attention a key's draw has the index set × this + its place in the query's range.
constexpr int64_t kDrawsOfASet = int64_t{1} << 32;

/// How many keys the query sees at most, whichever blocks it has chosen.
int64_t most_keys_seen(const SparseAttentionOptions& options, int64_t query);

struct IndexerRows {
  at::Tensor q;             ///< [queries, heads, width]
  at::Tensor k;             ///< fp32 [width, keys]
  at::Tensor head_weights;  ///< fp32 [queries, heads], or undefined
};

/// gate·σ(gate_gain·gate)·(up + up_offset), after the clamps. An infinite `limit` clamps nothing.
struct SwigluCurve {
  float limit = 0;
  float gate_gain = 1;
  float up_offset = 0;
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

using In = const at::Tensor&;
using Out = const at::Tensor&;

namespace reference {

void adamw_update(In grad, const AdamwStep& step, Out weight, Out mean, Out variance);
void sum_of_squares(In tensor, Out sum);

/// `log_sum_exp` is fp32 [heads, queries], and 0 for a query that sees no key. `maxima` has its
/// shape, and holds each query's largest logit.
void attention(const AttentionRows& rows, const AttentionOptions& options, Out log_sum_exp,
               Out maxima);
/// Reads grads.output, writes grads.q, and adds to grads.k and grads.v.
void attention_backward(const AttentionRows& rows, const AttentionOptions& options, In log_sum_exp,
                        const AttentionRows& grads);

/// Here k and v are [keys, kv heads, width] in the dtype of q, and only their gradients fp32.
/// `log_sum_exp` is fp32 [queries, heads], and counts the sinks, which may be −∞.
void sparse_attention(const AttentionRows& rows, In sinks, const SparseAttentionOptions& options,
                      Out log_sum_exp);
/// As attention_backward. `mean_grads` [queries, heads] is the output times its gradient.
void sparse_attention_backward(const AttentionRows& rows, const SparseAttentionOptions& options,
                               In log_sum_exp, const AttentionRows& grads, Out mean_grads);
void choose_blocks(const IndexerRows& rows, const BlockChoice& choice, const ChosenBlocks& chosen);
void pool_windows(In x, In bias, const PoolWindows& windows, Out entries);
/// Both gradients come as zeros.
void pool_windows_backward(In x, In bias, const PoolWindows& windows, In entries_grad, Out x_grad,
                           Out bias_grad);

void drop(In x, const Dropout& settings, Out y);

/// Rows outside the table read as zeros.
void look_up(In table, In rows, Out y);
/// Adds to `table_grad`.
void look_up_backward(In y_grad, In rows, Out table_grad);

void log_sum_exp(In logits, Out result);
/// A token whose column lies outside the logits has no loss here. Given a scale, the logits are
/// replaced by their gradient.
void cross_entropy(In log_sum_exp, In columns, std::optional<double> gradient_scale, Out logits,
                   Out losses);

void mix_streams(const StreamTerms& terms, Out mixed);
void mix_streams_backward(const StreamTerms& terms, In mixed_grad, const StreamTerms& grads);
void sinkhorn(In logits, const SinkhornSteps& steps, Out mix);
void sinkhorn_backward(In logits, const SinkhornSteps& steps, In mix_grad, Out logits_grad);

/// x is [tokens, heads, width], and `reciprocal` fp32 [tokens, heads].
void rms_norm(In x, In weight, double eps, Out y, Out reciprocal);
/// Adds to `weight_grad`, if that is defined.
void rms_norm_backward(In x, In weight, In reciprocal, In y_grad, Out x_grad, Out weight_grad);

/// A `direction` of −1 turns back.
void rotate(In x, const Rotation& rotation, float direction, Out y);

void choose_experts(In scores, const ExpertChoice& choice, Out experts);
void order_by_expert(In experts, const ExpertOrder& order);
/// For these two, undefined weights are ones.
void spread(In x, In weights, In row_of_assignment, Out rows);
void combine(In rows, In weights, In row_of_assignment, Out x);
/// Each token of x times each of its rows: fp32 [tokens, top_k].
void row_products(In rows, In x, In row_of_assignment, Out products);

void swiglu(In gate_up, SwigluCurve curve, Out activation);
void swiglu_backward(In gate_up, SwigluCurve curve, In activation_grad, Out gate_up_grad);

}  // namespace reference

namespace cpu {

/// Gives the twin of a reference kernel that is compiled for this processor.
template <auto& kernel>
using Twin = decltype (&kernel)();

Twin<reference::adamw_update> adamw_update;
Twin<reference::sum_of_squares> sum_of_squares;
Twin<reference::attention> attention;
Twin<reference::attention_backward> attention_backward;
Twin<reference::sparse_attention> sparse_attention;
Twin<reference::sparse_attention_backward> sparse_attention_backward;
Twin<reference::choose_blocks> choose_blocks;
Twin<reference::pool_windows> pool_windows;
Twin<reference::pool_windows_backward> pool_windows_backward;
Twin<reference::drop> drop;
Twin<reference::look_up> look_up;
Twin<reference::look_up_backward> look_up_backward;
Twin<reference::log_sum_exp> log_sum_exp;
Twin<reference::cross_entropy> cross_entropy;
Twin<reference::mix_streams> mix_streams;
Twin<reference::mix_streams_backward> mix_streams_backward;
Twin<reference::sinkhorn> sinkhorn;
Twin<reference::sinkhorn_backward> sinkhorn_backward;
Twin<reference::rms_norm> rms_norm;
Twin<reference::rms_norm_backward> rms_norm_backward;
Twin<reference::rotate> rotate;
Twin<reference::choose_experts> choose_experts;
Twin<reference::order_by_expert> order_by_expert;
Twin<reference::spread> spread;
Twin<reference::combine> combine;
Twin<reference::row_products> row_products;
Twin<reference::swiglu> swiglu;
Twin<reference::swiglu_backward> swiglu_backward;

}  // namespace cpu

template <typename... Args>
using Kernel = void (*)(Args...);

/// The kernel for the device that holds `tensor`. That for shape-only tensors does nothing.
template <typename... Args>
Kernel<Args...> pick(Backend backend, const at::Tensor& tensor, Kernel<Args...> (*for_cpu)(),
                     Kernel<Args...> plain) {
  if (tensor.is_meta()) return [](Args...) {};
  return tensor.is_cpu() && backend == Backend::tuned ? for_cpu() : plain;
}

}  // namespace lockstep::ops
