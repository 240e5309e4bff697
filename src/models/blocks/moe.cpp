#include "models/blocks/moe.h"

#include <ATen/ATen.h>

#include <numeric>
#include <utility>

#include "ops/experts.h"
#include "ops/routing.h"
#include "parallel/expert_traffic.h"

namespace lockstep {
namespace {

// What the first segment leaves in the bundle for the later ones.
constexpr const char* kTraffic = "expert_traffic";
constexpr const char* kRowOfAssignment = "row_of_assignment";
constexpr const char* kRoutingWeights = "routing_weights";

ParamSpec expert_stack(const Site& site, const MoeConfig& config, std::vector<int64_t> parts,
                       int64_t columns) {
  const int64_t experts = config.experts;
  const int64_t rows = std::reduce(parts.begin(), parts.end());
  ParamSpec spec = whole_matrix(site, rows, columns);
  spec.shape = {experts, rows, columns};
  spec.mesh = MeshKind::expert;
  spec.split = {Split::Along::rows, {{"experts", experts, rows}}};
  spec.parts = std::move(parts);
  spec.active_matrices = config.choice.top_k;
  return spec;
}

}  // namespace

Moe::Moe(const Site& site, const MoeConfig& config)
    : label_(site.scope.full_name("experts")),
      experts_(config.experts),
      activation_(site.activation_of({Module::mlp, Module::mlp_experts})),
      swiglu_(site.model.swiglu),
      router_(site.child("router"), config),
      gate_up_(
          site.child("experts.gate_up"),
          expert_stack(site, config, {config.inner_width, config.inner_width}, site.model.width)),
      down_(site.child("experts.down"),
            expert_stack(site, config, {site.model.width}, config.inner_width)) {
  if (config.shared_width > 0) shared_.emplace(site.child("shared"), config.shared_width);
}

void Moe::forward(int segment, Flow& flow, const ForwardContext& context) const {
  switch (segment) {
    case 0: dispatch(flow, context); break;
    case 1: run_experts(flow, context); break;
    default: combine(flow);
  }
}

void Moe::dispatch(Flow& flow, const ForwardContext& context) const {
  const at::Tensor x = flow.take(kBranch);
  const Routing routing = router_(x, flow, context);
  const ops::ExpertOrder order = ops::order_by_expert(routing.experts, experts_);
  Group& group = context.along(Axis::expert);
  const ExpertLoad load{order.counts, x.size(0), routing.experts.size(1),
                        context.assumed_routing()};
  const ExpertTraffic traffic = ExpertTraffic::agree(load, group, label_ + " counts");

  flow.bundle[kExchangedRows] = ops::spread_to_rows(x, order.row_of_assignment);
  flow.bundle[kTraffic] = traffic.table();
  flow.bundle[kRowOfAssignment] = order.row_of_assignment;
  flow.bundle[kRoutingWeights] = routing.weights;
  flow.exchange = traffic.dispatch(group, label_ + " dispatch");
  if (shared_) {
    flow.bundle[kBranch] = x;
    shared_->forward(0, flow, context);
  }
}

void Moe::run_experts(Flow& flow, const ForwardContext& context) const {
  const ExpertTraffic traffic(flow.take(kTraffic));
  Group& group = context.along(Axis::expert);
  const auto module = [this, &context, counts = traffic.rows_by_expert()](
                          const at::Tensor& rows, std::vector<Statistic>& /*statistics*/) {
    return expert_mlps(rows, counts, context);
  };

  at::Tensor rows = flow.take(kExchangedRows);
  if (group.size() > 1)
    rows = ops::permute_rows(rows, context.on_device(traffic.order_by_expert()));
  rows = run_module(activation_, rows, flow, module);
  if (group.size() > 1)
    rows = ops::permute_rows(rows, context.on_device(traffic.order_by_sender()));

  flow.bundle[kExchangedRows] = rows;
  flow.exchange = traffic.dispatch(group, "").reversed(label_ + " combine");
}

at::Tensor Moe::expert_mlps(const at::Tensor& rows, const ops::RowGroups& counts,
                            const ForwardContext& context) const {
  const ops::Weight& gate_up = context.weight(gate_up_.weight);
  const ops::Weight& down = context.weight(down_.weight);
  if (gate_up_.adapters.empty() && down_.adapters.empty()) {
    return ops::expert_mlps(rows, counts, gate_up, down, swiglu_);
  }
  return down_.adapters.swiglu_down(gate_up_.adapters.linear(rows, counts, gate_up, context),
                                    counts, down, swiglu_, context);
}

void Moe::combine(Flow& flow) const {
  const at::Tensor routed = ops::combine_rows(flow.take(kExchangedRows), flow.take(kRoutingWeights),
                                              flow.take(kRowOfAssignment));
  flow.bundle[kBranch] = shared_ ? routed + flow.take(kBranch) : routed;
}

}  // namespace lockstep
