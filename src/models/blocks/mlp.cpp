#include "models/blocks/mlp.h"

#include "parallel/collectives.h"

namespace lockstep {
namespace {

Segment channels(const MlpConfig& config) {
  return {"MLP channels", config.inner_width, 1, Deal::uneven};
}

}  // namespace

Mlp::Mlp(const Site& site, const MlpConfig& config)
    : label_(site.scope.full_name("input")),
      tokens_(Tokens::context),
      activation_(site.activation_of({Module::mlp})),
      swiglu_(site.model.swiglu),
      gate_up_(site.child("gate_up"),
               row_split_matrix(site, {channels(config), channels(config)}, site.model.width),
               bias_if(config.has_bias)),
      down_(site.child("down"), column_split_matrix(site, site.model.width, channels(config)),
            bias_if(config.has_bias)) {}

Mlp::Mlp(const Site& site, int64_t inner_width)
    : tokens_(Tokens::local),
      activation_(site.activation_of({Module::mlp, Module::mlp_shared})),
      swiglu_(site.model.swiglu),
      gate_up_(site.child("gate_up"), stacked_matrix(site, {inner_width, inner_width})),
      down_(site.child("down"), whole_matrix(site, site.model.width, inner_width)) {}

void Mlp::forward(int /*segment*/, Flow& flow, const ForwardContext& context) const {
  const auto module = [this, &context](const at::Tensor& x,
                                       std::vector<Statistic>& /*statistics*/) {
    return compute(x, context);
  };
  flow.bundle[kBranch] = run_module(activation_, flow.take(kBranch), flow, module);
}

at::Tensor Mlp::compute(const at::Tensor& x, const ForwardContext& context) const {
  const at::Tensor input =
      tokens_ == Tokens::context ? gather_rows(x, context.along(Axis::tensor), label_) : x;
  const at::Tensor gate_up = gate_up_(input, context);
  return down_.of_swiglu(gate_up, swiglu_, context);
}

}  // namespace lockstep
