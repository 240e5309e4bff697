#pragma once

#include <memory>
#include <vector>

#include "models/blocks/block.h"
#include "models/config.h"
#include "plan/declarations.h"
#include "plan/plan.h"

namespace lockstep {

/// A decoder as a list of units: embedding, layers, final norm, any multi-token prediction, and the
/// head with its losses. It holds no tensors and knows no rank, so thread ranks share one.
class LanguageModel {
 public:
  LanguageModel(ModelConfig config, const Recipe& recipe);

  const ModelConfig& config() const { return config_; }
  const Declarations& declarations() const { return declarations_; }

  void forward(UnitId unit, int segment, Flow& flow, const ForwardContext& context) const {
    units_[unit]->forward(segment, flow, context);
  }

  /// The shape of the tensor kHidden between two layers.
  Shape hidden_shape(int64_t local_tokens) const;

 private:
  void unsplit_whole_blocks();

  ModelConfig config_;
  Declarations declarations_;
  std::vector<std::unique_ptr<Segmented>> units_;
};

/// What a draft is shown of kHidden between two layers, as [tokens, width]: the residual stream,
/// or the mean of several.
at::Tensor tapped_state(const at::Tensor& hidden);

}  // namespace lockstep
