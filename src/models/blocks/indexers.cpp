#include "models/blocks/indexers.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>

#include "models/blocks/attention.h"
#include "ops/block_choice.h"
#include "parallel/collectives.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

/// Those that a block's input has: in a block that is held whole, all of the context rank's.
Tokens own_tokens(const ForwardContext& context) {
  return context.along(Axis::tensor).size() > 1 ? Tokens::local : Tokens::context;
}

/// Their part of a rotation of the context tokens.
ops::Rotation of_own_tokens(ops::Rotation rotation, const ForwardContext& context) {
  const int64_t count = context.batch().count(own_tokens(context));
  const int64_t first = count * context.along(Axis::tensor).rank();
  rotation.cos = rotation.cos.narrow(0, first, count);
  rotation.sin = rotation.sin.narrow(0, first, count);
  return rotation;
}

/// Shows the choice to the run's observers, and gathers it for the context tokens. Scores are shown
/// as if each had a variance of 1, which is what the margin of a near tie is meant for.
at::Tensor share_choice(const ops::ChosenBlocks& chosen, int64_t terms_of_a_score,
                        const std::string& label, const ForwardContext& context) {
  const double deviation = std::sqrt(static_cast<double>(terms_of_a_score));
  context.report_choice(label, chosen.scores.div_(deviation).flatten(1), chosen.blocks.flatten(1));
  return gather_rows(chosen.blocks, context.along(Axis::tensor), label);
}

}  // namespace

BlockIndexer::BlockIndexer(const Site& site, const BlockIndexerConfig& config, int64_t kv_heads)
    : label_(site.scope.full_name("choice")),
      config_(config),
      heads_(kv_heads),
      qk_(site.child("qk"),
          stacked_matrix(site, {kv_heads * config.head_width, config.head_width})),
      q_norm_(site.child("q_norm"), config.head_width, site.model.norm_eps),
      k_norm_(site.child("k_norm"), config.head_width, site.model.norm_eps) {
  config_.top_k = std::min(config.top_k, divide_up(site.recipe.data.seq_length, config.block_size));
}

ops::KeySet BlockIndexer::operator()(const at::Tensor& x, Range kv_heads,
                                     const ForwardContext& context) const {
  const c10::NoGradGuard no_grad;
  const std::vector<at::Tensor> parts =
      qk_(x, context).unflatten(1, {heads_ + 1, -1}).split_with_sizes({heads_, 1}, 1);
  const ops::Rotation rotation = of_own_tokens(context.rotation(0), context);
  const at::Tensor q = ops::rope(q_norm_(parts[0], context), rotation);
  const at::Tensor k = gather_rows(ops::rope(k_norm_(parts[1], context), rotation).squeeze(1),
                                   context.along(Axis::tensor), label_ + " keys");

  const ops::ChosenBlocks chosen =
      ops::choose_blocks(q, for_all_tokens(k, context, label_ + " keys", Shelf::columns), {},
                         {.ranges = context.causal_mask(own_tokens(context), std::nullopt),
                          .block_size = config_.block_size,
                          .top_k = config_.top_k,
                          .last_blocks = config_.local_blocks});
  const at::Tensor blocks = share_choice(chosen, config_.head_width, label_, context);
  return {.ranges = context.causal_mask(Tokens::context, std::nullopt),
          .blocks = blocks.narrow(1, kv_heads.begin, kv_heads.size()),
          .block_size = config_.block_size};
}

EntryIndexer::EntryIndexer(const Site& site, const CompressedAttentionConfig& attention,
                           const CompressorConfig& compressor, const EntryIndexerConfig& config)
    : label_(site.scope.full_name("choice")),
      config_(config),
      rope_(attention.rope),
      compressor_(site.child("compressor"), compressor, config.head_width, attention.rope),
      q_up_(site.child("q_up"),
            whole_matrix(site, config.heads * config.head_width, attention.query_rank)),
      head_weights_(site.child("head_weights"),
                    whole_matrix(site, config.heads, site.model.width)) {
  config_.top_k = std::min(config.top_k, divide_up(site.recipe.data.seq_length, compressor.rate));
}

at::Tensor EntryIndexer::operator()(const at::Tensor& x, const at::Tensor& query_latents,
                                    const EntryLayout& layout,
                                    const ForwardContext& context) const {
  const c10::NoGradGuard no_grad;
  at::Tensor k = compressor_(x, layout, context).squeeze(1);
  if (const CachedPass* cache = context.cache()) {
    k = cache->put(label_, layout.places(), k, Shelf::columns);
  }
  const ops::Rotation rotation = context.rotation(rope_, config_.head_width - rope_.width());
  const at::Tensor q = ops::rope(q_up_(query_latents, context).unflatten(1, {config_.heads, -1}),
                                 of_own_tokens(rotation, context));
  const ops::ChosenBlocks chosen = ops::choose_blocks(
      q, k, head_weights_(x, context),
      {.ranges = layout.visible_to(own_tokens(context)), .top_k = config_.top_k});
  return share_choice(chosen, config_.heads * config_.head_width, label_, context);
}

}  // namespace lockstep
