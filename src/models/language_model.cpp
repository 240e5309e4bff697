#include "models/language_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "models/blocks/embedding.h"
#include "models/blocks/final_norm.h"
#include "models/blocks/head.h"
#include "models/blocks/layer.h"
#include "models/blocks/mtp.h"
#include "models/tensor_plan/placement.h"
#include "plan/adapter.h"

namespace lockstep {
namespace {

void freeze_if_adapted(Declarations& model) {
  if (std::ranges::none_of(model.params, is_factor, &ParamSpec::name)) return;
  for (ParamSpec& spec : model.params) {
    if (spec.kind == ParamKind::trained && !is_factor(spec.name)) spec.kind = ParamKind::frozen;
  }
}

}  // namespace

LanguageModel::LanguageModel(ModelConfig config, const Recipe& recipe)
    : config_(std::move(config)) {
  const auto start_unit = [&](UnitSpec unit) {
    const std::optional<int64_t> layer = unit.layer;
    return Site{Scope(declarations_, std::move(unit)), config_, recipe, layer};
  };
  declarations_.layers = std::ssize(config_.layers);
  if (config_.vision) declarations_.carried_elements = config_.vision->elements;

  auto embedding = std::make_unique<Embedding>(start_unit({.name = "embedding"}));
  const TokenTable table = embedding->table();
  units_.push_back(std::move(embedding));

  for (int64_t layer = 0; layer < declarations_.layers; ++layer) {
    const Site site = start_unit({.name = fmt::format("layers.{}", layer), .layer = layer});
    units_.push_back(std::make_unique<Layer>(site, config_.layers[layer]));
  }
  units_.push_back(std::make_unique<FinalNorm>(start_unit({.name = "final"})));

  if (config_.mtp_layer) {
    const Site site = start_unit({.name = "mtp", .layer = declarations_.layers});
    units_.push_back(std::make_unique<MultiTokenPrediction>(site, *config_.mtp_layer, table));
  }
  const Site head = start_unit({.name = "head", .timing = Timing::with_backward});
  units_.push_back(std::make_unique<Head>(head, table));
  unsplit_whole_blocks();
  freeze_if_adapted(declarations_);
}

void LanguageModel::unsplit_whole_blocks() {
  for (const UnitSpec& unit : declarations_.units) {
    if (!unit.layer) continue;
    const LayerConfig& layer =
        *unit.layer < declarations_.layers ? config_.layers[*unit.layer] : *config_.mtp_layer;
    for (const ParamId id : unit.params) {
      const std::string block = block_of(declarations_.params[id]);
      if (block.empty()) continue;
      const bool is_whole = block.ends_with(".mlp") ? layer.is_mlp_whole : layer.is_attention_whole;
      if (is_whole) declarations_.params[id].split = {};
    }
  }
}

Shape LanguageModel::hidden_shape(int64_t local_tokens) const {
  if (!config_.hyper) return {local_tokens, config_.width};
  return {local_tokens, config_.hyper->streams, config_.width};
}

at::Tensor tapped_state(const at::Tensor& hidden) {
  return hidden.dim() == 3 ? hidden.mean(1) : hidden;
}

}  // namespace lockstep
