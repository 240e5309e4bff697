#include "models/blocks/layer.h"

#include <variant>

#include "models/blocks/compressed_attention.h"
#include "models/blocks/grouped_attention.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mlp.h"
#include "models/blocks/moe.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

std::unique_ptr<Attention> make_attention(const Site& site, const LayerConfig& config) {
  if (const auto* latent = std::get_if<LatentAttentionConfig>(&config.attention)) {
    return std::make_unique<LatentAttention>(site, *latent);
  }
  if (const auto* compressed = std::get_if<CompressedAttentionConfig>(&config.attention)) {
    return std::make_unique<CompressedAttention>(site, *compressed);
  }
  return std::make_unique<GroupedAttention>(site,
                                            std::get<GroupedAttentionConfig>(config.attention));
}

std::unique_ptr<Segmented> make_feed_forward(const Site& site, const LayerConfig& config) {
  if (const auto* moe = std::get_if<MoeConfig>(&config.feed_forward)) {
    return std::make_unique<Moe>(site, *moe);
  }
  return std::make_unique<Mlp>(site, std::get<MlpConfig>(config.feed_forward));
}

}  // namespace

Layer::Layer(const Site& site, const LayerConfig& config)
    : attention_name_(site.scope.full_name("attention")),
      is_attention_whole_(config.is_attention_whole),
      is_mlp_whole_(config.is_mlp_whole),
      attention_residual_(site.child("attention_residual")),
      attention_norm_(site.child("attention_norm")),
      attention_(make_attention(site.child("attention"), config)),
      attention_activation_(site.activation_of({Module::attention})),
      mlp_residual_(site.child("mlp_residual")),
      mlp_norm_(site.child("mlp_norm")),
      feed_forward_(make_feed_forward(site.child("mlp"), config)) {}

void Layer::forward(int segment, Flow& flow, const ForwardContext& context) const {
  if (segment == 0) {
    attend(flow, context);
    flow.bundle[kBranch] = mlp_norm_(mlp_residual_.read(flow, context), context);
  }
  feed_forward_->forward(segment, flow, is_mlp_whole_ ? context.without_tensor_ranks() : context);
  if (!flow.exchange) mlp_residual_.write(flow.take(kBranch), flow, context);
}

void Layer::attend(Flow& flow, const ForwardContext& context) const {
  const auto module = [this, &context](const at::Tensor& x, std::vector<Statistic>& statistics) {
    const at::Tensor normed = attention_norm_(x, context);
    return is_attention_whole_ ? whole_attention(normed, statistics, context)
                               : attention_->forward(normed, statistics, context);
  };
  const at::Tensor input = attention_residual_.read(flow, context);
  attention_residual_.write(run_module(attention_activation_, input, flow, module), flow, context);
}

// Each rank keeps only its own tokens' output, so the ranks' gradients sum to the whole.
at::Tensor Layer::whole_attention(const at::Tensor& x, std::vector<Statistic>& statistics,
                                  const ForwardContext& context) const {
  Group& group = context.along(Axis::tensor);
  const at::Tensor output = attention_->forward(gather_rows(x, group, attention_name_), statistics,
                                                context.without_tensor_ranks());
  return output.narrow(0, group.rank() * x.size(0), x.size(0));
}

}  // namespace lockstep
