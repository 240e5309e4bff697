#pragma once

#include "models/blocks/embedding.h"

namespace lockstep {

/// The last unit, which turns the bundle into cross-entropy terms. Each tensor rank has the logits
/// of its part of the vocabulary. The head's gradient is made along with the loss, so in training
/// this runs with its backward pass.
class Head final : public Segmented {
 public:
  Head(const Site& site, const TokenTable& embedding);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  Term cross_entropy(const std::string& name, const at::Tensor& hidden, const at::Tensor& labels,
                     const ForwardContext& context) const;

  TokenTable table_;
  int64_t least_chunks_;
};

}  // namespace lockstep
