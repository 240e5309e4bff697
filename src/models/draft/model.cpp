#include "models/draft/model.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/rotation.h"
#include "ops/joint_attention.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/swiglu.h"

namespace lockstep {

DraftModel::DraftModel(DraftConfig config, Declarations& declarations)
    : config_(std::move(config)) {
  const int64_t width = config_.width;
  const Scope fusion(declarations, {.name = "draft.fusion"});
  fusion_ = declare_matrix(fusion, "projection", width, std::ssize(config_.tapped_layers) * width,
                           {"fc"});
  fusion_norm_ = declare_norm(fusion, "norm", width, "hidden_norm");

  declarations.layers = config_.layers;
  for (int64_t index = 0; index < config_.layers; ++index) {
    const Scope scope(declarations,
                      {.name = fmt::format("draft.layers.{}", index), .layer = index});
    layers_.push_back(declare_layer(scope, index));
  }
  final_norm_ = declare_norm(Scope(declarations, {.name = "draft.final"}), "norm", width, "norm");
}

DraftModel::Layer DraftModel::declare_layer(const Scope& scope, int64_t index) {
  const auto module = [&](const char* name) { return fmt::format("layers.{}.{}", index, name); };
  const int64_t width = config_.width;
  const int64_t head = config_.head_width;
  const int64_t inner = config_.inner_width;
  const Scope attention = scope.child("attention");
  const Scope mlp = scope.child("mlp");
  return {.attention_norm = declare_norm(scope, "attention_norm", width, module("input_layernorm")),
          .q = declare_matrix(attention, "q", config_.heads * head, width,
                              {module("self_attn.q_proj")}),
          .kv = declare_matrix(attention, "kv", config_.kv_heads * head, width,
                               {module("self_attn.k_proj"), module("self_attn.v_proj")}),
          .q_norm = declare_norm(attention, "q_norm", head, module("self_attn.q_norm")),
          .k_norm = declare_norm(attention, "k_norm", head, module("self_attn.k_norm")),
          .output = declare_matrix(attention, "output", width, config_.heads * head,
                                   {module("self_attn.o_proj")}),
          .mlp_norm = declare_norm(scope, "mlp_norm", width, module("post_attention_layernorm")),
          .gate_up = declare_matrix(mlp, "gate_up", inner, width,
                                    {module("mlp.gate_proj"), module("mlp.up_proj")}),
          .down = declare_matrix(mlp, "down", width, inner, {module("mlp.down_proj")})};
}

ParamId DraftModel::declare_matrix(const Scope& scope, const std::string& name,
                                   int64_t rows_of_a_part, int64_t columns,
                                   std::vector<std::string> modules) {
  ParamSpec spec{.name = name + ".weight",
                 .shape = {rows_of_a_part * std::ssize(modules), columns},
                 .init = NormalInit{config_.init_deviation}};
  if (modules.size() > 1) spec.parts.assign(modules.size(), rows_of_a_part);
  for (std::string& module : modules) module += ".weight";
  names_[scope.full_name(spec.name)].spellings = {std::move(modules)};
  return scope.declare(std::move(spec));
}

ParamId DraftModel::declare_norm(const Scope& scope, const std::string& name, int64_t width,
                                 const std::string& module) {
  names_[scope.full_name(name + ".weight")].spellings.push_back({module + ".weight"});
  return scope.declare({.name = name + ".weight",
                        .shape = {width},
                        .init = ConstantInit{{1}},
                        .storage = Storage::fp32});
}

ops::Rotation DraftModel::rotation_at(const std::vector<int64_t>& positions,
                                      at::Device device) const {
  return rope_rotation(config_.rope, at::tensor(positions, at::kLong), device);
}

BlockSight DraftModel::sight_of(const std::vector<Range>& contexts, int64_t slots,
                                at::Device device) const {
  const auto context = std::make_shared<ops::KeyRanges>();
  const auto own_block = std::make_shared<ops::KeyRanges>();
  std::vector<int64_t> positions;
  for (const Range& rows : contexts) {
    const int64_t first_slot = std::ssize(positions);
    for (int64_t slot = 0; slot < slots; ++slot) {
      positions.push_back(rows.size() + slot);
      const int64_t oldest = config_.window ? rows.end + slot - *config_.window + 1 : rows.begin;
      context->begin.push_back(std::clamp(oldest, rows.begin, rows.end));
      context->end.push_back(rows.end);
      own_block->begin.push_back(first_slot);
      own_block->end.push_back(first_slot + slots);
    }
  }
  return {rotation_at(positions, device), context, own_block};
}

at::Tensor DraftModel::fuse(const at::Tensor& tapped, const WeightLookup& weights) const {
  return ops::rms_norm(ops::linear(tapped, weights(fusion_)), weights(fusion_norm_),
                       config_.norm_eps);
}

KeysAndValues DraftModel::keys_and_values(int64_t layer, const at::Tensor& rows,
                                          const ops::Rotation& rotation,
                                          const WeightLookup& weights) const {
  const Layer& own = layers_[layer];
  const std::vector<at::Tensor> parts =
      ops::linear(rows, weights(own.kv))
          .unflatten(1, {2 * config_.kv_heads, config_.head_width})
          .split(config_.kv_heads, 1);
  const at::Tensor k = ops::rms_norm(parts[0], weights(own.k_norm), config_.norm_eps);
  return {ops::rope(k, rotation), parts[1]};
}

at::Tensor DraftModel::apply_layer(int64_t layer, const at::Tensor& x, const KeysAndValues& context,
                                   const BlockSight& sight, const WeightLookup& weights) const {
  const Layer& own = layers_[layer];
  const double eps = config_.norm_eps;
  const at::Tensor input = ops::rms_norm(x, weights(own.attention_norm), eps);
  const at::Tensor heads =
      ops::linear(input, weights(own.q)).unflatten(1, {config_.heads, config_.head_width});
  const at::Tensor q = ops::rope(ops::rms_norm(heads, weights(own.q_norm), eps), sight.rotation);
  const KeysAndValues block = keys_and_values(layer, input, sight.rotation, weights);
  const at::Tensor attended = ops::joint_attention(
      q, {{block.k, block.v, sight.own_block}, {context.k, context.v, sight.context}},
      1 / std::sqrt(static_cast<double>(config_.head_width)));
  const at::Tensor mixed = x + ops::linear(attended.flatten(1), weights(own.output));

  const at::Tensor gate_up =
      ops::linear(ops::rms_norm(mixed, weights(own.mlp_norm), eps), weights(own.gate_up));
  return mixed + ops::swiglu_down(gate_up, weights(own.down), {});
}

at::Tensor DraftModel::normalise(const at::Tensor& x, const WeightLookup& weights) const {
  return ops::rms_norm(x, weights(final_norm_), config_.norm_eps);
}

}  // namespace lockstep
