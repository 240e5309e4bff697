#pragma once

#include <optional>
#include <string>

#include "models/blocks/mlp.h"
#include "models/blocks/router.h"

namespace lockstep {

/// A mixture of experts from kBranch to kBranch, which drops no token. Its three segments lie
/// before, between and after the trip to the experts' ranks and the trip back.
class Moe final : public Segmented {
 public:
  Moe(const Site& site, const MoeConfig& config);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  void dispatch(Flow& flow, const ForwardContext& context) const;
  void run_experts(Flow& flow, const ForwardContext& context) const;
  void combine(Flow& flow) const;

  std::string label_;
  int64_t experts_;
  ops::Activation activation_;
  ops::SwigluOptions swiglu_;
  Router router_;
  ParamId gate_up_;
  ParamId down_;
  std::optional<Mlp> shared_;
};

}  // namespace lockstep
