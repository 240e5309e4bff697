#include "models/blocks/mtp.h"

#include <ATen/ATen.h>

namespace lockstep {
namespace {

constexpr const char* kTrunk = "trunk";

}  // namespace

MultiTokenPrediction::MultiTokenPrediction(const Site& site, const LayerConfig& layer,
                                           const TokenTable& embedding)
    : embedding_(embedding.shared_with(site)),
      hyper_(site.model.hyper),
      embedding_norm_(site.child("embedding_norm")),
      hidden_norm_(site.child("hidden_norm")),
      projection_(site.child("projection"),
                  whole_matrix(site, site.model.width, 2 * site.model.width)),
      layer_(site.child("layer"), layer),
      final_(site.child("final")) {}

void MultiTokenPrediction::forward(int segment, Flow& flow, const ForwardContext& context) const {
  if (!context.is_training()) return;
  if (segment == 0) {
    flow.bundle[kTrunk] = flow.take(kHidden);
    flow.bundle[kHidden] = layer_input(flow.bundle[kTrunk], context);
  }
  layer_.forward(segment, flow, context);
  if (flow.exchange) return;
  final_.forward(0, flow, context);
  flow.bundle[kMtpHidden] = flow.take(kHidden);
  flow.bundle[kHidden] = flow.take(kTrunk);
}

at::Tensor MultiTokenPrediction::layer_input(const at::Tensor& trunk,
                                             const ForwardContext& context) const {
  const at::Tensor next = embedding_.look_up(context.batch().next_ids(Tokens::context), context);
  const at::Tensor both =
      at::cat({embedding_norm_(next, context), hidden_norm_(trunk, context)}, 1);
  return open_streams(projection_(both, context), hyper_);
}

}  // namespace lockstep
