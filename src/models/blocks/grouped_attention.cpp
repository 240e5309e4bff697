#include "models/blocks/grouped_attention.h"

#include <ATen/ATen.h>

#include <cmath>

#include "ops/rope.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

std::optional<RmsNorm> head_norm(const Site& site, QkNorm kind, const Segment& heads) {
  if (kind == QkNorm::none) return std::nullopt;
  if (kind == QkNorm::across_heads) return RmsNorm(site, heads);
  return RmsNorm(site, heads.granule_size, site.model.norm_eps);
}

}  // namespace

GroupedAttention::GroupedAttention(const Site& site, const GroupedAttentionConfig& config)
    : label_(site.scope.full_name("input")),
      query_heads_{"query heads", config.heads, config.head_width},
      kv_heads_{"key/value heads", config.kv_heads, config.head_width, Deal::repeated},
      qkv_(site.child("qkv"),
           row_split_matrix(site, {query_heads_, kv_heads_, kv_heads_}, site.model.width),
           bias_if(config.has_qkv_bias)),
      q_norm_(head_norm(site.child("q_norm"), config.qk_norm, query_heads_)),
      k_norm_(head_norm(site.child("k_norm"), config.qk_norm, kv_heads_)),
      attention_(site, 1 / std::sqrt(static_cast<double>(config.head_width)), config.window),
      output_(site.child("output"), column_split_matrix(site, site.model.width, query_heads_),
              bias_if(config.has_output_bias)),
      sparse_attention_(site) {
  if (config.indexer) {
    indexer_.emplace(site.child("indexer").frozen(), *config.indexer, config.kv_heads);
  }
  // A norm would undo any scaling of the projection.
  if (config.qk_norm == QkNorm::none) site.scope.add_rule(clip_rule());
}

// A key that serves several heads is left alone, and the query takes the whole correction.
LogitClipRule GroupedAttention::clip_rule() const {
  const int64_t width = query_heads_.granule_size;
  const StridedRows queries{0, width, width, query_heads_.granules};
  const StridedRows keys{query_heads_.size(), width, width, kv_heads_.granules};
  const bool shares_keys = kv_heads_.granules < query_heads_.granules;

  LogitClipRule rule{.statistic = attention_.max_logits()};
  for (const std::optional<ParamId> param : {std::optional(qkv_.weight()), qkv_.bias()}) {
    if (!param) continue;
    rule.targets.push_back({*param, queries, shares_keys ? 1 : 0.5});
    if (!shares_keys) rule.targets.push_back({*param, keys, 0.5});
  }
  return rule;
}

at::Tensor GroupedAttention::forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                                     const ForwardContext& context) const {
  Group& group = context.along(Axis::tensor);
  const int64_t query_heads = query_heads_.granules_of(group.size(), group.rank()).size();
  const int64_t kv_heads = kv_heads_.granules_of(group.size(), group.rank()).size();

  const at::Tensor packed = qkv_(gather_rows(x, group, label_), context);
  const std::vector<at::Tensor> parts = packed.unflatten(1, {-1, query_heads_.granule_size})
                                            .split_with_sizes({query_heads, kv_heads, kv_heads}, 1);
  const at::Tensor q = q_norm_ ? (*q_norm_)(parts[0], context) : parts[0];
  const at::Tensor k = k_norm_ ? (*k_norm_)(parts[1], context) : parts[1];

  const ops::Rotation rotation = context.rotation(0);
  const Qkv inputs{ops::rope(q, rotation), ops::rope(k, rotation), parts[2]};
  if (!indexer_) return output_(attention_(inputs, statistics, context), context);

  const ops::KeySet chosen =
      (*indexer_)(x, kv_heads_.granules_of(group.size(), group.rank()), context);
  const Qkv gathered = with_all_keys(inputs, context, label_);
  return output_(sparse_attention_(gathered, {chosen}, nullptr, context).flatten(1), context);
}

}  // namespace lockstep
