#include "models/blocks/layer.h"

#include <variant>

#include "models/blocks/grouped_attention.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mlp.h"
#include "models/blocks/moe.h"

namespace lockstep {
namespace {

std::unique_ptr<Attention> make_attention(const Site& site, const LayerConfig& config) {
  if (const auto* latent = std::get_if<LatentAttentionConfig>(&config.attention)) {
    return std::make_unique<LatentAttention>(site, *latent);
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
    : attention_residual_(site.child("attention_residual")),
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
  feed_forward_->forward(segment, flow, context);
  if (!flow.exchange) mlp_residual_.write(flow.take(kBranch), flow, context);
}

void Layer::attend(Flow& flow, const ForwardContext& context) const {
  const auto module = [this, &context](const at::Tensor& x, std::vector<Statistic>& statistics) {
    return attention_->forward(attention_norm_(x, context), statistics, context);
  };
  const at::Tensor input = attention_residual_.read(flow, context);
  attention_residual_.write(run_module(attention_activation_, input, flow, module), flow, context);
}

}  // namespace lockstep
