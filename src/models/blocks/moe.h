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
  /// One matrix for each expert.
  struct Stack {
    Stack(const Site& site, const ParamSpec& spec)
        : weight(site.scope.declare(spec)), adapters(site, spec) {}

    ParamId weight;
    Adapters adapters;
  };

  void dispatch(Flow& flow, const ForwardContext& context) const;
  void run_experts(Flow& flow, const ForwardContext& context) const;
  at::Tensor expert_mlps(const at::Tensor& rows, const ops::RowGroups& counts,
                         const ForwardContext& context) const;
  void combine(Flow& flow) const;

  std::string label_;
  int64_t experts_;
  ops::Activation activation_;
  ops::SwigluOptions swiglu_;
  Router router_;
  Stack gate_up_;
  Stack down_;
  std::optional<Mlp> shared_;
};

}  // namespace lockstep
