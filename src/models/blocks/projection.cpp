#include "models/blocks/projection.h"

#include <numeric>
#include <utility>

#include "ops/linear.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

ParamSpec bias_of(const ParamSpec& weight) {
  ParamSpec bias{
      .name = "bias", .shape = {weight.rows()}, .storage = Storage::fp32, .parts = weight.parts};
  if (weight.split.along == Split::Along::rows) bias.split = weight.split;
  return bias;
}

}  // namespace

ParamSpec whole_matrix(const Site& site, int64_t rows, int64_t columns) {
  return {.name = "weight",
          .shape = {rows, columns},
          .init = NormalInit{site.model.init_deviation},
          .kind = site.kind};
}

ParamSpec stacked_matrix(const Site& site, std::vector<int64_t> parts) {
  ParamSpec spec = whole_matrix(site, std::reduce(parts.begin(), parts.end()), site.model.width);
  spec.parts = std::move(parts);
  return spec;
}

ParamSpec row_split_matrix(const Site& site, std::vector<Segment> rows, int64_t columns) {
  ParamSpec spec = whole_matrix(site, 0, columns);
  for (const Segment& segment : rows) {
    spec.shape.front() += segment.size();
    spec.parts.push_back(segment.size());
  }
  spec.split = {Split::Along::rows, std::move(rows)};
  return spec;
}

ParamSpec column_split_matrix(const Site& site, int64_t rows, Segment columns) {
  ParamSpec spec = whole_matrix(site, rows, columns.size());
  spec.split = {Split::Along::columns, {std::move(columns)}};
  return spec;
}

Projection::Projection(const Site& site, const ParamSpec& weight, Bias bias)
    : label_(site.scope.full_name("sum")),
      split_(weight.split.along),
      weight_(site.scope.declare(weight)),
      adapters_(site, weight) {
  if (bias == Bias::added) bias_ = site.scope.declare(bias_of(weight));
}

at::Tensor Projection::operator()(const at::Tensor& x, const ForwardContext& context) const {
  const ops::Weight& weight = context.weight(weight_);
  if (adapters_.empty()) return finish(ops::linear(x, weight), context);
  return finish(adapters_.linear(x, {x.size(0)}, weight, context), context);
}

at::Tensor Projection::of_swiglu(const at::Tensor& gate_up, const ops::SwigluOptions& options,
                                 const ForwardContext& context) const {
  const ops::Weight& weight = context.weight(weight_);
  if (adapters_.empty()) return finish(ops::swiglu_down(gate_up, weight, options), context);
  return finish(adapters_.swiglu_down(gate_up, {gate_up.size(0)}, weight, options, context),
                context);
}

at::Tensor Projection::finish(const at::Tensor& product, const ForwardContext& context) const {
  const at::Tensor sum = split_ == Split::Along::columns
                             ? scatter_sum(product, context.along(Axis::tensor), label_)
                             : product;
  return bias_ ? ops::add_bias(sum, context.weight(*bias_)) : sum;
}

}  // namespace lockstep
