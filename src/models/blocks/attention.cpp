#include "models/blocks/attention.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/attention_output.h"
#include "ops/cached_attention.h"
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
                          const std::string& label, Shelf shelf) {
  if (context.cache() != nullptr) return context.cache()->keep(label, x, shelf);
  Group& group = context.along(Axis::context);
  if (group.size() == 1) return x;
  const at::Tensor order = context.on_device(context.batch().order_by_position());
  return ops::permute_rows(gather_rows(x, group, label), order);
}

Qkv with_all_keys(const Qkv& inputs, const ForwardContext& context, const std::string& label) {
  return {inputs.q, for_all_tokens(inputs.k, context, label + " keys"),
          for_all_tokens(inputs.v, context, label + " values")};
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
  if (context.cache() != nullptr) return with_cache(inputs, context).flatten(1);
  const Group& tensor = context.along(Axis::tensor);
  const Heads heads{inputs.q.size(1) * tensor.rank(), inputs.q.size(1) * tensor.size()};
  if (context.along(Axis::context).size() == 1) {
    return attend(inputs, Tokens::all, heads, statistics, context).flatten(1);
  }
  if (method_ == ContextMethod::ulysses) {
    return with_traded_heads(inputs, heads, statistics, context).flatten(1);
  }
  const Qkv gathered = with_all_keys(inputs, context, label_);
  return attend(gathered, Tokens::context, heads, statistics, context).flatten(1);
}

// Dense attention copies the keys, which pays only for a long run of queries, such as a prompt.
// The other queries read theirs in place, each by itself.
at::Tensor CausalAttention::with_cache(const Qkv& inputs, const ForwardContext& context) const {
  constexpr int64_t kLongRun = 33;
  const auto [q, k, v] = with_all_keys(inputs, context, label_);
  const auto of_short_runs =
      std::make_shared<ops::KeyRanges>(*context.causal_mask(Tokens::all, window_));
  std::vector<std::pair<int64_t, at::Tensor>> long_outputs;
  for (const CachedPass::Run& run : context.cache()->runs()) {
    if (run.count < kLongRun) continue;
    const int32_t first_key = of_short_runs->begin[run.first_token];
    const auto mask = std::make_shared<ops::KeyRanges>();
    for (int64_t token = run.first_token; token < run.first_token + run.count; ++token) {
      mask->begin.push_back(std::exchange(of_short_runs->begin[token], 0) - first_key);
      mask->end.push_back(std::exchange(of_short_runs->end[token], 0) - first_key);
    }
    const int64_t keys = mask->end.back();
    const ops::AttentionResult result =
        ops::attention(q.narrow(0, run.first_token, run.count), k.narrow(0, first_key, keys),
                       v.narrow(0, first_key, keys), {.mask = mask, .scale = scale_});
    long_outputs.emplace_back(run.first_token, result.output);
  }
  at::Tensor output = ops::cached_attention(q, k, v, of_short_runs, scale_);
  for (const auto& [first, rows] : long_outputs) output.narrow(0, first, rows.size(0)).copy_(rows);
  return output;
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
  const ops::AttentionOptions options{.mask = context.batch().causal_mask(queries, window_),
                                      .scale = scale_,
                                      .dropout = context.dropout(dropout_, label_, queries),
                                      .first_head = heads.first};
  if (!reports_logits_) return ops::attention_output(inputs.q, inputs.k, inputs.v, options);
  const ops::AttentionResult result = ops::attention(inputs.q, inputs.k, inputs.v, options);
  const at::Tensor of_all_heads =
      at::full({heads.total}, -std::numeric_limits<float>::infinity(), result.max_logits.options());
  of_all_heads.narrow(0, heads.first, inputs.q.size(1)).copy_(result.max_logits);
  statistics.push_back({max_logits_, of_all_heads, Reduction::max});
  return result.output;
}

}  // namespace lockstep
