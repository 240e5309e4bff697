#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/blocks/block.h"
#include "models/kv_cache.h"
#include "ops/attention.h"
#include "ops/sparse_attention.h"

namespace lockstep {

class Attention {
 public:
  virtual ~Attention() = default;
  virtual at::Tensor forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                             const ForwardContext& context) const = 0;
};

/// Queries, keys and values, each [tokens, heads, width].
struct Qkv {
  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
};

/// The rows of all tokens, in their order, from each context rank's. With a cache they are its
/// shelf of that label, with x added.
at::Tensor for_all_tokens(const at::Tensor& x, const ForwardContext& context,
                          const std::string& label, Shelf shelf = Shelf::rows);

/// The same for keys and values.
Qkv with_all_keys(const Qkv& inputs, const ForwardContext& context, const std::string& label);

/// Softmax attention over listed keys. A context rank keeps its queries, and needs all the keys.
class SparseAttention {
 public:
  explicit SparseAttention(const Site& site);

  /// For the context tokens and this tensor rank's heads: [tokens, heads, value width].
  at::Tensor operator()(const Qkv& inputs, std::vector<ops::KeySet> sets, const ops::Weight* sinks,
                        const ForwardContext& context) const;

 private:
  std::string label_;
  double dropout_;
};

/// Causal softmax attention over whole rows, although each context rank has only some tokens.
class CausalAttention {
 public:
  CausalAttention(const Site& site, double scale, std::optional<int64_t> window);

  /// For the context tokens and this tensor rank's heads: [tokens, heads · value width].
  at::Tensor operator()(const Qkv& inputs, std::vector<Statistic>& statistics,
                        const ForwardContext& context) const;

  /// The name of the statistic [all heads] of the largest logits.
  const std::string& max_logits() const { return max_logits_; }

 private:
  struct Heads {
    int64_t first;
    int64_t total;
  };

  at::Tensor with_cache(const Qkv& inputs, const ForwardContext& context) const;
  /// The ranks trade tokens for heads, and back.
  at::Tensor with_traded_heads(const Qkv& inputs, Heads heads, std::vector<Statistic>& statistics,
                               const ForwardContext& context) const;
  at::Tensor attend(const Qkv& inputs, Tokens queries, Heads heads,
                    std::vector<Statistic>& statistics, const ForwardContext& context) const;

  std::string label_;
  std::string max_logits_;
  double scale_;
  double dropout_;
  std::optional<int64_t> window_;
  ContextMethod method_;
  bool reports_logits_;
};

}  // namespace lockstep
