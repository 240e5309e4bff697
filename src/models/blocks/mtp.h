#pragma once

#include <optional>

#include "models/blocks/embedding.h"
#include "models/blocks/final_norm.h"
#include "models/blocks/layer.h"
#include "models/blocks/projection.h"

namespace lockstep {

/// Adds kMtpHidden to the bundle: one more layer on the trunk's normalised output and the next
/// token's embedding. Evaluation scores the next token alone, and skips it.
class MultiTokenPrediction final : public Segmented {
 public:
  MultiTokenPrediction(const Site& site, const LayerConfig& layer, const TokenTable& embedding);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  at::Tensor layer_input(const at::Tensor& trunk, const ForwardContext& context) const;

  TokenTable embedding_;
  std::optional<HyperConfig> hyper_;
  RmsNorm embedding_norm_;
  RmsNorm hidden_norm_;
  Projection projection_;
  Layer layer_;
  FinalNorm final_;
};

}  // namespace lockstep
