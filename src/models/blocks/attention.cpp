#include "models/blocks/attention.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/routing.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

/// [context tokens, heads, width] → [all tokens in rank order, this rank's heads, width]
at::Tensor tokens_for_heads(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor by_receiver = x.unflatten(1, {group.size(), -1}).transpose(0, 1);
  return swap_blocks(by_receiver, group, label).flatten(0, 1);
}

at::Tensor heads_for_tokens(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor by_sender = swap_blocks(x.unflatten(0, {group.size(), -1}), group, label);
  return by_sender.transpose(0, 1).flatten(1, 2);
}

/// Repeats each key/value head as often as it takes for them to divide among the ranks.
at::Tensor with_enough_heads(const at::Tensor& x, int64_t ranks) {
  const int64_t repeats = ranks / std::gcd(ranks, x.size(1));
  return x.unsqueeze(2).expand({-1, -1, repeats, -1}).flatten(1, 2);
}

}  // namespace

at::Tensor for_all_tokens(const at::Tensor& x, const ForwardContext& context,
                          const std::string& label) {
  Group& group = context.along(Axis::context);
  if (group.size() == 1) return x;
  const at::Tensor order = context.on_device(context.batch().order_by_position());
  return ops::permute_rows(gather_rows(x, group, label), order);
}

SparseAttention::SparseAttention(const Site& site)
    : label_(site.scope.full_name("context")), dropout_(site.model.attention_dropout) {}

at::Tensor SparseAttention::operator()(const Qkv& inputs, std::vector<ops::KeySet> sets,
                                       const ops::Weight* sinks,
                                       const ForwardContext& context) const {
  const auto& [q, k, v] = inputs;
  return ops::sparse_attention(q, k, v, sinks,
                               {.sets = std::move(sets),
                                .scale = 1 / std::sqrt(static_cast<double>(q.size(2))),
                                .dropout = context.dropout(dropout_, label_, Tokens::context),
                                .first_head = q.size(1) * context.along(Axis::tensor).rank()});
}

CausalAttention::CausalAttention(const Site& site, double scale, std::optional<int64_t> window)
    : label_(site.scope.full_name("context")),
      max_logits_(site.scope.full_name("max_logits")),
      scale_(scale),
      dropout_(site.model.attention_dropout),
      window_(window),
      method_(site.recipe.parallel.context_method),
      reports_logits_(site.recipe.optimizer.qk_clip.has_value()) {}

at::Tensor CausalAttention::operator()(const Qkv& inputs, std::vector<Statistic>& statistics,
                                       const ForwardContext& context) const {
  const Group& tensor = context.along(Axis::tensor);
  const Heads heads{inputs.q.size(1) * tensor.rank(), inputs.q.size(1) * tensor.size()};
  if (context.along(Axis::context).size() == 1) {
    return attend(inputs, Tokens::all, heads, statistics, context).flatten(1);
  }
  if (method_ == ContextMethod::ulysses) {
    return with_traded_heads(inputs, heads, statistics, context).flatten(1);
  }
  return with_gathered_keys(inputs, heads, statistics, context).flatten(1);
}

at::Tensor CausalAttention::with_gathered_keys(const Qkv& inputs, Heads heads,
                                               std::vector<Statistic>& statistics,
                                               const ForwardContext& context) const {
  const Qkv gathered{inputs.q, for_all_tokens(inputs.k, context, label_),
                     for_all_tokens(inputs.v, context, label_)};
  return attend(gathered, Tokens::context, heads, statistics, context);
}

at::Tensor CausalAttention::with_traded_heads(const Qkv& inputs, Heads heads,
                                              std::vector<Statistic>& statistics,
                                              const ForwardContext& context) const {
  Group& group = context.along(Axis::context);
  const at::Tensor order = context.on_device(context.batch().order_by_position());
  const auto trade = [&](const at::Tensor& x) {
    const at::Tensor traded = tokens_for_heads(with_enough_heads(x, group.size()), group, label_);
    return ops::permute_rows(traded, order);
  };
  const Qkv traded{trade(inputs.q), trade(inputs.k), trade(inputs.v)};
  heads.first += traded.q.size(1) * group.rank();
  const at::Tensor output = attend(traded, Tokens::all, heads, statistics, context);
  const at::Tensor order_back = context.on_device(context.batch().order_by_rank());
  return heads_for_tokens(ops::permute_rows(output, order_back), group, label_);
}

at::Tensor CausalAttention::attend(const Qkv& inputs, Tokens queries, Heads heads,
                                   std::vector<Statistic>& statistics,
                                   const ForwardContext& context) const {
  const ops::AttentionResult result =
      ops::attention(inputs.q, inputs.k, inputs.v,
                     {.mask = context.batch().causal_mask(queries, window_),
                      .scale = scale_,
                      .dropout = context.dropout(dropout_, label_, queries),
                      .first_head = heads.first});
  if (reports_logits_) {
    const at::Tensor of_all_heads = at::full({heads.total}, -std::numeric_limits<float>::infinity(),
                                             result.max_logits.options());
    of_all_heads.narrow(0, heads.first, inputs.q.size(1)).copy_(result.max_logits);
    statistics.push_back({max_logits_, of_all_heads, Reduction::max});
  }
  return result.output;
}

}  // namespace lockstep
