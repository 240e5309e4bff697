#include <fmt/format.h>

#include <string>
#include <variant>

#include "models/families/name_section.h"
#include "models/families/names.h"

namespace lockstep {
namespace {

void add_v4_compressor(const NameSection& compressor) {
  compressor.add_module("projection", {{"wkv", "wgate"}, {"kv_proj", "gate_proj"}});
  compressor.add("position_bias", {{"ape"}, {"position_bias"}});
  compressor.add_module("norm", {{"norm"}, {"kv_norm"}});
}

void add_v4_attention(const NameSection& attention) {
  attention.add_module("latents", {{"wq_a", "wkv"}, {"q_a_proj", "kv_proj"}});
  attention.add_module("q_norm", {{"q_norm"}, {"q_a_norm"}});
  // save_pretrained writes the second.
  attention.add_module("kv_norm", {{"kv_norm"}, {"norm"}, {"kv_norm"}});
  attention.add_module("q_up", {{"wq_b"}, {"q_b_proj"}});
  attention.add("sinks", {{"attn_sink"}, {"sinks"}});
  attention.add_module("output_groups", {{"wo_a"}, {"o_a_proj"}});
  attention.add_module("output", {{"wo_b"}, {"o_b_proj"}});
  add_v4_compressor(attention.child("compressor.", {"compressor."}));

  const NameSection indexer = attention.child("indexer.", {"indexer.", "compressor.indexer."});
  indexer.add_module("q_up", {{"wq_b"}, {"q_b_proj"}});
  indexer.add_module("head_weights", {{"weights_proj"}, {"scorer.weights_proj"}});
  add_v4_compressor(indexer.child("compressor.", {"compressor.", ""}));
}

void add_v4_mlp(const NameSection& mlp) {
  mlp.add_module("gate_up", {{"w1", "w3"}, {"gate_proj", "up_proj"}});
  mlp.add_module("down", {{"w2"}, {"down_proj"}});
}

void add_v4_layer(const NameSection& layer, const LayerConfig& config) {
  layer.add_module("attention_norm", {{"attn_norm"}, {"input_layernorm"}});
  layer.add_module("mlp_norm", {{"ffn_norm"}, {"post_attention_layernorm"}});
  add_stream_mixer(layer.child("attention_residual.", {"hc_attn_", "attn_hc."}));
  add_stream_mixer(layer.child("mlp_residual.", {"hc_ffn_", "ffn_hc."}));
  add_v4_attention(layer.child("attention.", {"attn.", "self_attn."}));

  const NameSection mlp = layer.child("mlp.", {"ffn.", "mlp."});
  if (std::holds_alternative<MlpConfig>(config.feed_forward)) return add_v4_mlp(mlp);
  mlp.add("router.weight", {{"gate.weight"}});
  mlp.add("router.bias", {{"gate.bias"}, {"gate.e_score_correction_bias"}});
  mlp.add("router.table", {{"gate.tid2eid"}});
  add_numbered_expert_stacks(mlp);
  add_v4_mlp(mlp.child("shared.", {"shared_experts."}));
}

void add_v4_final(const NameSection& section) {
  section.add_module("final.norm", {{"norm"}});
  add_stream_mixer(section.child("final.collapse.", {"hc_head_", "hc_head.hc_"}));
}

}  // namespace

NameMap deepseek_v4_names(const ModelConfig& config) {
  NameMap map;
  const NameSection model{map, "", {"", "model."}};
  model.add_module("embedding", {{"embed"}, {"embed_tokens"}});
  add_v4_final(model);
  add_head(map, config, {"head.weight", "lm_head.weight"});
  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    const std::string prefix = fmt::format("layers.{}.", layer);
    add_v4_layer(model.child(prefix, {prefix}), config.layers[layer]);
  }
  if (!config.mtp_layer) {
    map.carried = {{"mtp.", "mtp."}, {"model.mtp.", "mtp."}};
    return map;
  }
  // DeepSeek's own layer has `e_proj` and `h_proj`, so neither can be taken for the other.
  const NameSection mtp = model.child("mtp.", {"mtp.0."});
  add_v4_layer(mtp.child("layer.", {""}), *config.mtp_layer);
  add_mtp_inputs(mtp);
  add_v4_final(mtp);
  return map;
}

}  // namespace lockstep
