#pragma once

#include "models/blocks/projection.h"

namespace lockstep {

/// down(silu(gate)·up), from kBranch to kBranch.
class Mlp final : public Segmented {
 public:
  /// A dense layer's MLP, split over the tensor ranks.
  Mlp(const Site& site, const MlpConfig& config);
  /// A shared expert, which every rank holds whole and applies to its own tokens.
  Mlp(const Site& site, int64_t inner_width);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  at::Tensor compute(const at::Tensor& x, const ForwardContext& context) const;

  std::string label_;
  Tokens tokens_;
  ops::Activation activation_;
  ops::SwigluOptions swiglu_;
  Projection gate_up_;
  Projection down_;
};

}  // namespace lockstep
