#include "models/flux/model.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <string>
#include <utility>

#include "plan/recompute.h"

namespace lockstep::flux {
namespace {

Recomputed recomputed_in(const Recipe& recipe, int64_t layer) {
  const bool is_mlp = recomputes_module(recipe, layer, Module::mlp);
  return {.attention = recomputes_module(recipe, layer, Module::attention),
          .mlp = is_mlp,
          .mlp_activation = !is_mlp && recomputes_module(recipe, layer, Module::mlp_activation)};
}

}  // namespace

Model::Model(const Config& config, const Recipe& recipe, FreshWeights fresh) : config_(config) {
  const auto start_unit = [&](UnitSpec unit, std::string stored_prefix) {
    return Site{Scope(declarations_, std::move(unit)), std::move(stored_prefix), names_, config_,
                fresh};
  };
  declarations_.layers = config.double_blocks + config.single_blocks;
  units_.push_back(make_embedding(start_unit({.name = "embedding"}, "")));
  for (int64_t layer = 0; layer < declarations_.layers; ++layer) {
    const bool is_double = layer < config.double_blocks;
    const Site site = start_unit(
        {.name = fmt::format("layers.{}", layer), .layer = layer},
        is_double ? fmt::format("transformer_blocks.{}.", layer)
                  : fmt::format("single_transformer_blocks.{}.", layer - config.double_blocks));
    const auto make_single = layer + 1 < declarations_.layers ? make_single_block : make_last_block;
    const auto make_block = is_double ? make_double_block : make_single;
    units_.push_back(make_block(site, recomputed_in(recipe, layer)));
  }
  units_.push_back(make_head(start_unit({.name = "head"}, "")));
}

void Model::forward(UnitId unit, Flow& flow, const Pass& pass) const {
  units_[unit]->forward(flow, pass);
}

Bundle Model::empty_input(UnitId unit, const Pass& pass, at::TensorOptions options) const {
  const auto stream = [&](int64_t tokens) {
    return at::empty({pass.share_size(tokens), pass.samples(), config_.width()}, options);
  };
  Bundle bundle{
      {kCondition, at::empty({pass.samples(), config_.width()}, options.dtype(at::kFloat))}};
  // The first single block joins the streams.
  if (declarations_.units[unit].layer > config_.double_blocks) {
    bundle[kJoint] = stream(pass.sequence().joint());
  } else {
    bundle[kText] = stream(pass.sequence().text);
    bundle[kImage] = stream(pass.sequence().image());
  }
  return bundle;
}

}  // namespace lockstep::flux
