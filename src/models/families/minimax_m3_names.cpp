#include <fmt/format.h>

#include <string>
#include <variant>
#include <vector>

#include "models/families/name_section.h"
#include "models/families/names.h"

namespace lockstep {
namespace {

void add_m3_mlp(const NameSection& mlp) {
  mlp.add_module("gate_up", {{"gate_proj", "up_proj"}, {"gate_up_proj"}});
  mlp.add_module("down", {{"down_proj"}});
}

void add_m3_layer(const NameSection& layer, const LayerConfig& config) {
  layer.add_module("attention_norm", {{"input_layernorm"}});
  layer.add_module("mlp_norm", {{"post_attention_layernorm"}});
  const NameSection attention = layer.child("attention.", {"self_attn."});
  add_grouped_attention(attention);
  const NameSection indexer = attention.child("indexer.", {"index_", "indexer."});
  indexer.add_module("qk", {{"q_proj", "k_proj"}});
  indexer.add_module("q_norm", {{"q_norm"}});
  indexer.add_module("k_norm", {{"k_norm"}});

  if (std::holds_alternative<MlpConfig>(config.feed_forward)) {
    // save_pretrained files even a dense MLP under block_sparse_moe.
    return add_m3_mlp(layer.child("mlp.", {"mlp.", "block_sparse_moe.", "mlp."}));
  }
  const NameSection moe = layer.child("mlp.", {"block_sparse_moe.", "mlp."});
  moe.add_module("router", {{"gate"}});
  moe.add("router.bias", {{"e_score_correction_bias"}, {"gate.e_score_correction_bias"}});
  add_numbered_expert_stacks(moe);
  add_m3_mlp(moe.child("shared.", {"shared_experts."}));
}

void carry_vision(std::vector<CarriedPrefix>& carried, int64_t layers) {
  const auto carry = [&](const std::string& published, const std::string& other) {
    carried.push_back({other, published});
    carried.push_back({published, published});
  };
  const std::string tower = "vision_tower.vision_model.";
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string published = fmt::format("{}encoder.layers.{}.", tower, layer);
    carry(published + "mlp.", published + "block_sparse_moe.");
    carry(published, fmt::format("model.vision_tower.layers.{}.", layer));
  }
  carry(tower + "embeddings.patch_embedding.", "model.vision_tower.embeddings.proj.");
  carry(tower + "pre_layrnorm.", "model.vision_tower.pre_layrnorm.");
  for (const std::string linear : {"linear_1.", "linear_2."}) {
    carry("multi_modal_projector." + linear, "model.multi_modal_projector." + linear);
    carry("patch_merge_mlp." + linear, "model.multi_modal_projector.merge_" + linear);
  }
}

}  // namespace

NameMap minimax_m3_names(const ModelConfig& config) {
  NameMap map;
  const NameSection model{map, "", {"language_model.model.", "model.language_model."}};
  model.add_module("embedding", {{"embed_tokens"}});
  model.add_module("final.norm", {{"norm"}});
  add_head(map, config, {"language_model.lm_head.weight", "lm_head.weight"});
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    const std::string prefix = fmt::format("layers.{}.", layer);
    add_m3_layer(model.child(prefix, {prefix}), config.layers[layer]);
  }
  if (config.vision) carry_vision(map.carried, config.vision->layers);
  for (const std::string prefix : {"language_model.mtp.", "language_model.model.mtp."}) {
    map.carried.push_back({prefix, prefix});
  }
  return map;
}

}  // namespace lockstep
