#include "models/families/names.h"

#include <fmt/format.h>

#include <string>
#include <variant>
#include <vector>

namespace lockstep {
namespace {

/// The two ways in which published checkpoints name a mixture of experts.
enum class ExpertNames : uint8_t { projections, numbered };

void add_latent_attention(const NameSection& attention, const LatentAttentionConfig& config) {
  if (config.query_rank) {
    attention.add_module("latents", {{"q_a_proj", "kv_a_proj_with_mqa"}});
    attention.add_module("q_up", {{"q_b_proj"}});
  } else {
    attention.add_module("latents", {{"kv_a_proj_with_mqa"}});
    attention.add_module("q_up", {{"q_proj"}});
  }
  attention.add_module("q_norm", {{"q_a_layernorm"}});
  attention.add_module("kv_norm", {{"kv_a_layernorm"}});
  attention.add_module("kv_up", {{"kv_b_proj"}});
  attention.add_module("output", {{"o_proj"}});
}

void add_mlp(const NameSection& mlp) {
  mlp.add_module("gate_up", {{"gate_proj", "up_proj"}});
  mlp.add_module("down", {{"down_proj"}});
}

void add_projection_experts(const NameSection& layer) {
  const NameSection mlp = layer.child("mlp.", {"mlp."});
  mlp.add("router.weight", {{"gate.weight"}});
  mlp.add("router.bias", {{"gate.e_score_correction_bias"}});
  mlp.add("router.table", {{"gate.tid2eid"}});
  mlp.add("experts.gate_up.weight",
          {{"experts.#.gate_proj.weight", "experts.#.up_proj.weight"}, {"experts.gate_up_proj"}});
  mlp.add("experts.down.weight", {{"experts.#.down_proj.weight"}, {"experts.down_proj"}});
  add_mlp(mlp.child("shared.", {"shared_experts."}));
}

void add_numbered_experts(const NameSection& layer) {
  layer.add("mlp.router.weight", {{"block_sparse_moe.gate.weight"}, {"mlp.gate.weight"}});
  layer.add("mlp.router.bias",
            {{"block_sparse_moe.e_score_correction_bias"}, {"mlp.e_score_correction_bias"}});
  layer.add("mlp.experts.gate_up.weight",
            {{"block_sparse_moe.experts.#.w1.weight", "block_sparse_moe.experts.#.w3.weight"},
             {"mlp.experts.gate_up_proj"}});
  layer.add("mlp.experts.down.weight",
            {{"block_sparse_moe.experts.#.w2.weight"}, {"mlp.experts.down_proj"}});
}

void add_layer(const NameSection& layer, const LayerConfig& config, ExpertNames experts) {
  layer.add_module("attention_norm", {{"input_layernorm"}});
  layer.add_module("mlp_norm", {{"post_attention_layernorm"}});
  add_stream_mixer(layer.child("attention_residual.", {"attn_hc."}));
  add_stream_mixer(layer.child("mlp_residual.", {"ffn_hc."}));

  const NameSection attention = layer.child("attention.", {"self_attn."});
  if (const auto* latent = std::get_if<LatentAttentionConfig>(&config.attention)) {
    add_latent_attention(attention, *latent);
  } else {
    add_grouped_attention(attention);
  }

  if (std::holds_alternative<MlpConfig>(config.feed_forward)) {
    add_mlp(layer.child("mlp.", {"mlp."}));
  } else if (experts == ExpertNames::projections) {
    add_projection_experts(layer);
  } else {
    add_numbered_experts(layer);
  }
}

/// It is stored as one more layer, with its own copies of the embedding and the head.
void add_mtp(const NameSection& mtp, const LayerConfig& layer, const std::string& head,
             ExpertNames experts) {
  add_layer(mtp.child("layer.", {""}), layer, experts);
  add_mtp_inputs(mtp);
  mtp.add_module("final.norm", {{"shared_head.norm"}});
  add_stream_mixer(mtp.child("final.collapse.", {"hc_head.hc_"}));
  mtp.map["embedding.weight"].written_copies.push_back(mtp.theirs.front() + "embed_tokens.weight");
  mtp.map[head].written_copies.push_back(mtp.theirs.front() + "shared_head.head.weight");
}

NameMap names_with(const ModelConfig& config, ExpertNames experts) {
  NameMap map;
  const NameSection model{map, "", {"model."}};
  model.add_module("embedding", {{"embed_tokens"}});
  model.add_module("final.norm", {{"norm"}});
  add_stream_mixer(model.child("final.collapse.", {"hc_head.hc_"}));
  add_head(map, config, {"lm_head.weight"});

  for (size_t layer = 0; layer < config.layers.size(); ++layer) {
    const std::string prefix = fmt::format("layers.{}.", layer);
    add_layer(model.child(prefix, {prefix}), config.layers[layer], experts);
  }
  if (config.mtp_layer) {
    add_mtp(model.child("mtp.", {fmt::format("layers.{}.", config.layers.size())}),
            *config.mtp_layer, config.ties_embeddings ? "embedding.weight" : "head.weight",
            experts);
  }
  return map;
}

}  // namespace

NameMap decoder_names(const ModelConfig& config) {
  return names_with(config, ExpertNames::projections);
}

NameMap numbered_expert_names(const ModelConfig& config) {
  return names_with(config, ExpertNames::numbered);
}

void add_head(NameMap& map, const ModelConfig& config, const std::vector<std::string>& names) {
  if (config.ties_embeddings) {
    map["embedding.weight"].unwritten_copies = names;
    return;
  }
  for (const std::string& name : names) map["head.weight"].spellings.push_back({name});
}

void add_grouped_attention(const NameSection& attention) {
  attention.add_module("qkv", {{"q_proj", "k_proj", "v_proj"}});
  attention.add_module("q_norm", {{"q_norm"}});
  attention.add_module("k_norm", {{"k_norm"}});
  attention.add_module("output", {{"o_proj"}});
}

void add_numbered_expert_stacks(const NameSection& moe) {
  moe.add("experts.gate_up.weight",
          {{"experts.#.w1.weight", "experts.#.w3.weight"}, {"experts.gate_up_proj"}});
  moe.add("experts.down.weight", {{"experts.#.w2.weight"}, {"experts.down_proj"}});
}

void add_stream_mixer(const NameSection& mixer) {
  mixer.add("projection.weight", {{"fn"}});
  mixer.add("bias", {{"base"}});
  mixer.add("scale", {{"scale"}});
}

void add_mtp_inputs(const NameSection& mtp) {
  mtp.add_module("embedding_norm", {{"enorm"}});
  mtp.add_module("hidden_norm", {{"hnorm"}});
  mtp.add_module("projection", {{"eh_proj"}});
}

}  // namespace lockstep
