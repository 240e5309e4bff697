#include "models/blocks/adapters.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "plan/adapter.h"

namespace lockstep {
namespace {

/// A matrix, or a stack of them that lies on the ranks as the weight's does.
ParamSpec factor_of(const ParamSpec& weight, std::string name, int64_t rows, int64_t columns) {
  ParamSpec factor{.name = std::move(name), .shape = {rows, columns}};
  if (weight.mesh == MeshKind::dense) return factor;
  factor.shape = {weight.stack(), rows, columns};
  factor.mesh = weight.mesh;
  factor.active_matrices = weight.active_matrices;
  factor.split = weight.split;
  factor.split.segments.front().granule_size = rows;
  return factor;
}

ParamSpec factor_a(const ParamSpec& weight, const AdapterConfig& adapter) {
  ParamSpec a = factor_of(weight, adapter.name + kFactorA, adapter.rank, weight.columns());
  // The variance of PEFT's uniform draws.
  a.init = NormalInit{1 / std::sqrt(3 * static_cast<double>(weight.columns()))};
  if (weight.split.along == Split::Along::columns) a.split = weight.split;
  return a;
}

ParamSpec factor_b(const ParamSpec& weight, const AdapterConfig& adapter, Range rows) {
  ParamSpec b = factor_of(weight, adapter.name + kFactorB, rows.size(), adapter.rank);
  if (adapter.b_deviation > 0) b.init = NormalInit{adapter.b_deviation};
  if (weight.mesh == MeshKind::expert || weight.split.along != Split::Along::rows) return b;
  b.split.along = Split::Along::rows;
  int64_t start = 0;
  for (const Segment& segment : weight.split.segments) {
    if (start >= rows.begin && start < rows.end) b.split.segments.push_back(segment);
    start += segment.size();
  }
  return b;
}

/// Where a row at the start of a segment lies in this rank's part of the weight.
int64_t local_row(const Split& split, int64_t row, const Group& tensor) {
  if (split.along != Split::Along::rows) return row;
  int64_t local = 0;
  for (const Segment& segment : split.segments) {
    if (row == 0) break;
    row -= segment.size();
    local += segment.granules_of(tensor.size(), tensor.rank()).size() * segment.granule_size;
  }
  return local;
}

/// Adds in place, which is safe because no operation keeps its own product.
at::Tensor add_to_columns(const at::Tensor& product, const at::Tensor& addend, int64_t first) {
  const int64_t count = addend.size(1);
  const auto forward = [&] {
    const at::Tensor sum = product.detach();
    sum.narrow(1, first, count).add_(addend);
    return ops::Tensors{sum};
  };
  return ops::differentiable({product, addend}, forward, [=](const ops::Tensors& gradients) {
    return ops::Tensors{gradients[0], gradients[0].narrow(1, first, count)};
  })[0];
}

}  // namespace

Adapters::Adapters(const Site& site, const ParamSpec& weight)
    : tensor_split_(weight.mesh == MeshKind::dense ? weight.split : Split{}),
      dropout_(site.recipe.lora.dropout) {
  if (!site.layer || *site.layer >= std::ssize(site.model.layers)) return;
  const std::string name = site.scope.full_name(weight.name);
  const std::vector<Range> parts = weight.part_rows();
  for (const AdapterConfig& adapter : site.model.layers[*site.layer].adapters) {
    if (fmt::format("layers.{}.{}", *site.layer, adapter.weight) != name) continue;
    const Range rows{parts.at(adapter.parts.begin).begin, parts.at(adapter.parts.end - 1).end};
    adapters_.push_back({.name = site.scope.full_name(adapter.name),
                         .first_row = rows.begin,
                         .scale = adapter.scale,
                         .a = site.scope.declare(factor_a(weight, adapter)),
                         .b = site.scope.declare(factor_b(weight, adapter, rows))});
  }
}

at::Tensor Adapters::linear(const at::Tensor& x, const ops::RowGroups& groups,
                            const ops::Weight& weight, const ForwardContext& context) const {
  const at::Tensor product = ops::grouped_linear(x, groups, weight);
  return add(product, addends(x, groups, context), context.along(Axis::tensor));
}

at::Tensor Adapters::swiglu_down(const at::Tensor& gate_up, const ops::RowGroups& groups,
                                 const ops::Weight& weight, const ops::SwigluOptions& options,
                                 const ForwardContext& context) const {
  at::Tensor product =
      ops::grouped_swiglu_down(gate_up, groups, weight, options, ops::Backend::tuned);
  if (empty()) return product;
  const auto branch = [this, groups, options, &context](const ops::Tensors& inputs) {
    return addends(ops::swiglu(inputs.front(), options), groups, context);
  };
  return add(product, ops::recomputed({gate_up}, branch), context.along(Axis::tensor));
}

ops::Tensors Adapters::addends(const at::Tensor& x, const ops::RowGroups& groups,
                               const ForwardContext& context) const {
  ops::Tensors outputs;
  for (const Adapter& adapter : adapters_) {
    const at::Tensor narrow =
        ops::grouped_linear(dropped(x, adapter, context), groups, context.weight(adapter.a));
    outputs.push_back(
        ops::grouped_linear(narrow * adapter.scale, groups, context.weight(adapter.b)));
  }
  return outputs;
}

at::Tensor Adapters::dropped(const at::Tensor& x, const Adapter& adapter,
                             const ForwardContext& context) const {
  if (dropout_ == 0 || !context.is_training()) return x;
  const bool is_local = x.size(0) == context.batch().count(Tokens::local);
  const ops::Dropout dropout =
      context.dropout(dropout_, adapter.name, is_local ? Tokens::local : Tokens::context);
  if (tensor_split_.along != Split::Along::columns) return ops::dropout(x, dropout);
  const Group& tensor = context.along(Axis::tensor);
  const Segment& inputs = tensor_split_.segments.front();
  const int64_t first =
      inputs.granules_of(tensor.size(), tensor.rank()).begin * inputs.granule_size;
  return ops::dropout(x, ops::from_column(dropout, first));
}

at::Tensor Adapters::add(at::Tensor product, const ops::Tensors& addends,
                         const Group& tensor) const {
  for (size_t index = 0; index < adapters_.size(); ++index) {
    const int64_t first = local_row(tensor_split_, adapters_[index].first_row, tensor);
    product = add_to_columns(product, addends[index], first);
  }
  return product;
}

}  // namespace lockstep
