#include "models/blocks/latent_attention.h"

#include <ATen/ATen.h>

#include "ops/rope.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

/// A projection's rows when each head has two runs of channels.
struct HeadRows {
  StridedRows first;
  StridedRows second;
};

HeadRows head_rows(int64_t heads, int64_t first_width, int64_t second_width) {
  const int64_t stride = first_width + second_width;
  return {{0, first_width, stride, heads}, {first_width, second_width, stride, heads}};
}

/// [plain | rope]
HeadRows query_rows(const LatentAttentionConfig& config) {
  return head_rows(config.heads, config.plain_width, config.rope_width);
}

/// [plain key | value]
HeadRows key_value_rows(const LatentAttentionConfig& config) {
  return head_rows(config.heads, config.plain_width, config.value_width);
}

ParamSpec up_matrix(const Site& site, const HeadRows& rows, int64_t rank) {
  const Segment heads{"query heads", rows.first.repeats, rows.first.stride};
  ParamSpec spec = row_split_matrix(site, {heads}, rank);
  spec.muon_pieces = {rows.first, rows.second};
  return spec;
}

/// [query latent | key/value latent | rope key]
ParamSpec latents_matrix(const Site& site, const LatentAttentionConfig& config) {
  const int64_t query = config.query_rank.value_or(0);
  const int64_t key_value = config.kv_rank + config.rope_width;
  ParamSpec spec = whole_matrix(site, query + key_value, site.model.width);
  spec.muon_pieces = {{query, config.kv_rank}, {query + config.kv_rank, config.rope_width}};
  if (config.query_rank) {
    spec.parts = {query, key_value};
    spec.muon_pieces.push_back({0, query});
  }
  return spec;
}

std::optional<RmsNorm> latent_norm(const Site& site, std::optional<int64_t> rank,
                                   std::optional<double> eps) {
  if (!rank || !eps) return std::nullopt;
  return RmsNorm(site, *rank, *eps);
}

}  // namespace

LatentAttention::LatentAttention(const Site& site, const LatentAttentionConfig& config)
    : label_(site.scope.full_name("latents")),
      config_(config),
      latents_(site.child("latents"), latents_matrix(site, config)),
      q_norm_(latent_norm(site.child("q_norm"), config.query_rank, config.latent_norm_eps)),
      kv_norm_(latent_norm(site.child("kv_norm"), config.kv_rank, config.latent_norm_eps)),
      q_up_(site.child("q_up"),
            up_matrix(site, query_rows(config), config.query_rank.value_or(site.model.width))),
      kv_up_(site.child("kv_up"), up_matrix(site, key_value_rows(config), config.kv_rank)),
      attention_(site, config.scale, std::nullopt),
      output_(site.child("output"),
              column_split_matrix(site, site.model.width,
                                  {"query heads", config.heads, config.value_width})) {
  // The rope key serves all heads, so the query's rope channels take the whole correction.
  site.scope.add_rule(LogitClipRule{attention_.max_logits(),
                                    {{q_up_.weight(), query_rows(config).first, 0.5},
                                     {q_up_.weight(), query_rows(config).second, 1},
                                     {kv_up_.weight(), key_value_rows(config).first, 0.5}}});
}

LatentAttention::Latents LatentAttention::gathered_latents(const at::Tensor& x,
                                                           const ForwardContext& context) const {
  const std::vector<at::Tensor> parts =
      latents_(x, context)
          .split_with_sizes({config_.query_rank.value_or(0), config_.kv_rank, config_.rope_width},
                            1);
  const auto gather = [&](const at::Tensor& latent, const std::optional<RmsNorm>& norm) {
    return gather_rows(norm ? (*norm)(latent, context) : latent, context.along(Axis::tensor),
                       label_);
  };
  return {gather(config_.query_rank ? parts[0] : x, q_norm_), gather(parts[1], kv_norm_),
          gather(parts[2], std::nullopt)};
}

at::Tensor LatentAttention::forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                                    const ForwardContext& context) const {
  const Latents latents = gathered_latents(x, context);
  const int64_t heads = config_.heads / context.along(Axis::tensor).size();

  const at::Tensor q = q_up_(latents.query, context).unflatten(1, {heads, -1});
  const std::vector<at::Tensor> key_value =
      kv_up_(latents.key_value, context)
          .unflatten(1, {heads, -1})
          .split_with_sizes({config_.plain_width, config_.value_width}, 2);
  const at::Tensor rope_key = ops::rope(latents.rope_key.unsqueeze(1), context.rotation(0));

  const Qkv inputs{.q = ops::rope(q, context.rotation(config_.plain_width)),
                   .k = at::cat({key_value[0], rope_key.expand({-1, heads, -1})}, 2),
                   .v = key_value[1]};
  return output_(attention_(inputs, statistics, context), context);
}

}  // namespace lockstep
