#include "models/flux/parts.h"

#include <ATen/ATen.h>

#include <cmath>
#include <utility>

#include "ops/diffusion.h"
#include "ops/linear.h"
#include "parallel/collectives.h"

namespace lockstep::flux {
namespace {

Split split_of(const LinearSpec& spec, int64_t heads) {
  const auto by_heads = [&](int64_t size) {
    return Segment{"heads of attention", heads, size / heads};
  };
  switch (spec.split) {
    case Split::Along::rows:
      return {spec.split, std::vector(spec.modules.size(), by_heads(spec.outputs))};
    case Split::Along::columns: return {spec.split, {by_heads(spec.inputs)}};
    default: return {};
  }
}

ParamSpec weight_spec(const Site& site, const LinearSpec& spec) {
  const Init random = NormalInit{0.5 / std::sqrt(static_cast<double>(spec.inputs))};
  return {.name = "weight",
          .shape = {std::ssize(spec.modules) * spec.outputs, spec.inputs},
          .init = site.fresh == FreshWeights::random ? random : spec.init,
          .split = split_of(spec, site.model.heads),
          .parts = std::vector(spec.modules.size(), spec.outputs)};
}

ParamSpec bias_spec(const Site& site, const LinearSpec& spec) {
  const ParamSpec weight = weight_spec(site, spec);
  return {.name = "bias",
          .shape = {weight.rows()},
          .init = site.fresh == FreshWeights::random ? Init(NormalInit{0.2}) : ConstantInit{},
          .storage = Storage::fp32,
          .split = spec.split == Split::Along::rows ? weight.split : Split{},
          .parts = weight.parts};
}

ParamSpec head_norm_spec(const Site& site) {
  return {.name = "weight",
          .shape = {site.model.head_width},
          .init = site.fresh == FreshWeights::random ? Init(UniformInit{2}) : ConstantInit{{1}},
          .storage = Storage::fp32};
}

}  // namespace

Site Site::child(const std::string& name) const {
  Site inner = *this;
  inner.scope = scope.child(name);
  return inner;
}

ParamId Site::declare(ParamSpec spec, const std::vector<std::string>& modules) const {
  std::vector<std::string>& spelling = names[scope.full_name(spec.name)].spellings.emplace_back();
  for (const std::string& module : modules) {
    spelling.push_back(fmt::format("{}{}.{}", stored_prefix, module, spec.name));
  }
  return scope.declare(std::move(spec));
}

Init xavier(int64_t rows, int64_t columns) {
  return UniformInit{std::sqrt(6 / static_cast<double>(rows + columns))};
}

Linear::Linear(const Site& site, const LinearSpec& spec)
    : weight_(site.declare(weight_spec(site, spec), spec.modules)),
      bias_(site.declare(bias_spec(site, spec), spec.modules)) {}

at::Tensor Linear::operator()(const at::Tensor& x, const Pass& pass) const {
  const at::Tensor y = product(x, pass);
  return ops::add_bias(y.flatten(0, -2), bias(pass)).view_as(y);
}

at::Tensor Linear::product(const at::Tensor& x, const Pass& pass) const {
  const at::Tensor y = ops::linear(x.flatten(0, -2), pass.weight(weight_));
  return x.dim() == 2 ? y : y.view({x.size(0), x.size(1), y.size(1)});
}

Modulation::Modulation(const Site& site, const std::string& module, int64_t count)
    : label_(site.scope.full_name("modulation")),
      count_(count),
      linear_(site.child("modulation"), {.modules = {module},
                                         .inputs = site.model.width(),
                                         .outputs = count * site.model.width(),
                                         .init = ConstantInit{},
                                         .split = Split::Along::rows}) {}

ops::Tensors Modulation::operator()(const at::Tensor& condition, const Pass& pass) const {
  const at::Tensor own = linear_(condition, pass).to(at::kFloat);
  return gather_rows(own.t(), pass.tensor_group(), label_).t().chunk(count_, 1);
}

AttentionInputs::AttentionInputs(const Site& site, const Modules& modules, const Init& init)
    : qkv_(site.child("qkv"), {.modules = modules.qkv,
                               .inputs = site.model.width(),
                               .outputs = site.model.width(),
                               .init = init,
                               .split = Split::Along::rows}),
      q_norm_(site.child("q_norm").declare(head_norm_spec(site), {modules.q_norm})),
      k_norm_(site.child("k_norm").declare(head_norm_spec(site), {modules.k_norm})) {}

ops::Tensors AttentionInputs::operator()(const at::Tensor& x, const Range& tokens,
                                         const Pass& pass) const {
  const ops::Rotation rotation = pass.rotation(tokens);
  return ops::attention_inputs(qkv_.product(x, pass),
                               {qkv_.bias(pass), pass.weight(q_norm_), pass.weight(k_norm_)},
                               kNormEps, rotation.cos, rotation.sin);
}

AttentionInputs::Modules image_attention_modules() {
  return {{"attn.to_q", "attn.to_k", "attn.to_v"}, "attn.norm_q", "attn.norm_k"};
}

ops::Tensors run_part(bool is_recomputed, const ops::Tensors& inputs, ops::TensorFunction part) {
  return is_recomputed ? ops::recomputed(inputs, std::move(part)) : part(inputs);
}

at::Tensor activate(const at::Tensor& product, const Linear& up, const Pass& pass) {
  return ops::biased_gelu(product.flatten(0, 1), up.bias(pass)).view_as(product);
}

LinearSpec widening(const Site& site, const std::string& module, const Init& init) {
  return {{module}, site.model.width(), site.model.mlp_width(), init, Split::Along::rows};
}

LinearSpec narrowing(const Site& site, const std::string& module, int64_t inputs) {
  const int64_t width = site.model.width();
  return {{module}, inputs, width, xavier(width, inputs), Split::Along::columns};
}

}  // namespace lockstep::flux
