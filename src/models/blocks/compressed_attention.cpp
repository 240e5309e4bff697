#include "models/blocks/compressed_attention.h"

#include <ATen/ATen.h>

#include <utility>

#include "ops/block_diagonal.h"
#include "ops/norm.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

Segment heads_of(const CompressedAttentionConfig& config, int64_t width) {
  return {"query heads", config.heads, width};
}

/// With fewer groups than tensor ranks, each is repeated on the ranks that have its heads.
Segment output_groups_of(const CompressedAttentionConfig& config) {
  return {"output groups", config.output_groups, config.output_rank, Deal::repeated};
}

std::optional<Compressor> compressor_of(const Site& site, const CompressedAttentionConfig& config) {
  if (!config.compressor) return std::nullopt;
  return Compressor(site, *config.compressor, config.head_width, config.rope);
}

std::optional<EntryIndexer> indexer_of(const Site& site, const CompressedAttentionConfig& config) {
  if (!config.compressor || !config.compressor->indexer) return std::nullopt;
  return EntryIndexer(site, config, *config.compressor, *config.compressor->indexer);
}

}  // namespace

CompressedAttention::CompressedAttention(const Site& site, const CompressedAttentionConfig& config)
    : label_(site.scope.full_name("latents")),
      config_(config),
      latents_(site.child("latents"), stacked_matrix(site, {config.query_rank, config.head_width})),
      q_norm_(site.child("q_norm"), config.query_rank, site.model.norm_eps),
      kv_norm_(site.child("kv_norm"), config.head_width, site.model.norm_eps),
      norm_eps_(site.model.norm_eps),
      q_up_(site.child("q_up"),
            row_split_matrix(site, {heads_of(config, config.head_width)}, config.query_rank)),
      compressor_(compressor_of(site.child("compressor"), config)),
      indexer_(indexer_of(site.child("indexer").frozen(), config)),
      sinks_(site.scope.declare({.name = "sinks",
                                 .shape = {config.heads},
                                 .storage = Storage::fp32,
                                 .split = {Split::Along::rows, {heads_of(config, 1)}}})),
      attention_(site),
      output_groups_(
          site.scope.child("output_groups")
              .declare(row_split_matrix(site, {output_groups_of(config)},
                                        config.heads / config.output_groups * config.head_width))),
      output_(site.child("output"),
              column_split_matrix(site, site.model.width, output_groups_of(config))) {}

at::Tensor CompressedAttention::forward(const at::Tensor& x, std::vector<Statistic>& /*statistics*/,
                                        const ForwardContext& context) const {
  Group& tensor = context.along(Axis::tensor);
  const int64_t width = config_.head_width;
  const std::vector<at::Tensor> latents =
      latents_(x, context).split_with_sizes({config_.query_rank, width}, 1);
  const at::Tensor query_latents = q_norm_(latents[0], context);
  const at::Tensor q =
      q_up_(gather_rows(query_latents, tensor, label_), context).unflatten(1, {-1, width});
  const at::Tensor kv = gather_rows(kv_norm_(latents[1], context), tensor, label_).unsqueeze(1);

  ops::Rotation rotation = context.rotation(config_.rope, width - config_.rope.width());
  const Shelf shelf = compressor_ ? Shelf::rows_twice : Shelf::rows;
  at::Tensor keys = for_all_tokens(ops::rope(kv, rotation), context, label_, shelf);
  std::vector<ops::KeySet> sets{{context.causal_mask(Tokens::context, config_.window)}};
  if (compressor_ && config_.compressor) {
    const EntryLayout layout(context, config_.compressor->rate);
    const CachedPass* cache = context.cache();
    const int64_t first_entry = cache != nullptr ? cache->rows() : keys.size(0);
    sets.push_back({.ranges = layout.visible_to(Tokens::context), .first_key = first_entry});
    if (indexer_) sets.back().blocks = (*indexer_)(x, query_latents, layout, context);
    const at::Tensor entries = (*compressor_)(x, layout, context);
    keys = cache != nullptr ? cache->put(label_, layout.places() + first_entry, entries, shelf)
                            : at::cat({keys, entries});
  }

  const Qkv inputs{ops::rope(ops::unscaled_rms_norm(q, norm_eps_), rotation), keys, keys};
  const at::Tensor mixed = attention_(inputs, std::move(sets), &context.weight(sinks_), context);
  // The values were rotated as keys; turning back leaves only their distances from the query.
  rotation.sin = rotation.sin.neg();
  return project_output(ops::rope(mixed, rotation), context);
}

at::Tensor CompressedAttention::project_output(const at::Tensor& heads,
                                               const ForwardContext& context) const {
  const int64_t heads_of_a_group = config_.heads / config_.output_groups;
  at::Tensor groups = heads;
  // A rank with only some of a group's heads takes the others as zeros, and so makes an addend.
  if (const int64_t others = heads_of_a_group - heads.size(1); others > 0) {
    const int64_t before = context.along(Axis::tensor).rank() * heads.size(1) % heads_of_a_group;
    groups = at::constant_pad_nd(heads, {0, 0, before, others - before});
  }
  groups = groups.view({heads.size(0), -1, heads_of_a_group * config_.head_width});
  return output_(ops::block_diagonal_linear(groups, context.weight(output_groups_)), context);
}

}  // namespace lockstep
