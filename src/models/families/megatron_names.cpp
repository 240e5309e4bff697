#include "models/families/megatron_names.h"

#include <fmt/format.h>

#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace lockstep {
namespace {
namespace theirs {

using enum MegatronCut;

constexpr MegatronFormat kDist = MegatronFormat::torch_dist;
constexpr MegatronFormat kLegacy = MegatronFormat::legacy;
constexpr MegatronLayers kLocal = MegatronLayers::local;
constexpr MegatronLayers kEngine = MegatronLayers::transformer_engine;

struct Line {
  std::string ours;
  MegatronCut cut = whole;
  std::vector<MegatronSpelling> spellings;
  int64_t kv_heads = 1;
};
using Table = std::vector<Line>;

Line line(std::string ours, MegatronCut cut, std::string name) {
  return {std::move(ours), cut, {{.names = {std::move(name)}}}};
}

/// For a parameter of two parts, which Megatron keeps apart.
Line pair_line(std::string ours, MegatronCut cut, std::string first, std::string second) {
  return {std::move(ours), cut, {{.names = {std::move(first), std::move(second)}}}};
}

MegatronSpelling spelt(std::string name, std::optional<MegatronFormat> format = std::nullopt,
                       std::optional<MegatronLayers> layers = std::nullopt) {
  return {{std::move(name)}, format, layers};
}

Table operator+(Table first, const Table& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Table under(const std::string& our_prefix, const std::string& their_prefix, Table table) {
  for (Line& entry : table) {
    entry.ours.insert(0, our_prefix);
    for (MegatronSpelling& spelling : entry.spellings) {
      for (std::string& name : spelling.names) name.insert(0, their_prefix);
    }
  }
  return table;
}

Table grouped_attention(const GroupedAttentionConfig& config) {
  const auto head_norm = [](const std::string& part) {
    return Line{part + "_norm.weight",
                whole,
                {spelt(part + "_layernorm.weight"), spelt(part + "_norm.weight")}};
  };
  return {{"qkv.weight", head_groups, {spelt("linear_qkv.weight")}, config.kv_heads},
          {"qkv.bias", head_groups, {spelt("linear_qkv.bias")}, config.kv_heads},
          head_norm("q"),
          head_norm("k")};
}

Table latent_attention(const LatentAttentionConfig& config) {
  const auto latent_norm = [](const std::string& part) {
    return Line{part + "_norm.weight",
                whole,
                {spelt(part + "_layernorm.weight", std::nullopt, kLocal),
                 spelt("linear_" + part + "_up_proj.layer_norm_weight")}};
  };
  const Table common{line("kv_up.weight", rows, "linear_kv_up_proj.weight"), latent_norm("q"),
                     latent_norm("kv")};
  if (!config.query_rank) {
    return common + Table{line("latents.weight", local_rows, "linear_kv_down_proj.weight"),
                          line("q_up.weight", rows, "linear_q_proj.weight")};
  }
  return common + Table{pair_line("latents.weight", local_rows, "linear_q_down_proj.weight",
                                  "linear_kv_down_proj.weight"),
                        line("q_up.weight", rows, "linear_q_up_proj.weight")};
}

Table compressed_attention() {
  const Table compressor{
      pair_line("projection.weight", whole, "linear_wkv.weight", "linear_wgate.weight"),
      line("position_bias", whole, "ape"), line("norm.weight", whole, "norm.weight")};
  const Table indexer{line("q_up.weight", whole, "linear_wq_b.weight"),
                      line("head_weights.weight", whole, "linear_weights_proj.weight")};
  const Table attention{
      pair_line("latents.weight", whole, "linear_q_down_proj.weight", "linear_kv_proj.weight"),
      line("q_norm.weight", whole, "q_layernorm.weight"),
      line("kv_norm.weight", whole, "kv_layernorm.weight"),
      line("q_up.weight", rows, "linear_q_up_proj.weight"),
      line("sinks", rows, "core_attention.attn_sink"),
      {"output_groups.weight",
       rows,
       {spelt("linear_o_group_proj"), spelt("linear_o_group_proj.weight")}}};
  return attention + under("compressor.", "core_attention.compressor.", compressor) +
         under("indexer.", "core_attention.indexer.",
               indexer + under("compressor.", "compressor.", compressor));
}

Table attention(const LayerConfig& layer) {
  const Table output{line("output.weight", columns, "linear_proj.weight"),
                     line("output.bias", whole, "linear_proj.bias")};
  if (const auto* latent = std::get_if<LatentAttentionConfig>(&layer.attention)) {
    return output + latent_attention(*latent);
  }
  const auto* grouped = std::get_if<GroupedAttentionConfig>(&layer.attention);
  return output + (grouped != nullptr ? grouped_attention(*grouped) : compressed_attention());
}

Table mlp() {
  return {line("gate_up.weight", gate_and_up, "linear_fc1.weight"),
          line("gate_up.bias", gate_and_up, "linear_fc1.bias"),
          line("down.weight", columns, "linear_fc2.weight"),
          line("down.bias", whole, "linear_fc2.bias")};
}

Table mixture() {
  const auto experts = [](const std::string& ours, MegatronCut cut, const std::string& module) {
    return Line{"experts." + ours + ".weight",
                cut,
                {spelt("experts.experts." + module + ".weight", kDist),
                 spelt("experts.local_experts.#." + module + ".weight", kLegacy, kLocal),
                 spelt("experts." + module + ".weight#", kLegacy)}};
  };
  return Table{line("router.weight", whole, "router.weight"),
               line("router.bias", whole, "router.expert_bias"),
               line("router.table", whole, "router.tid2eid"),
               experts("gate_up", gate_and_up, "linear_fc1"),
               experts("down", columns, "linear_fc2")} +
         under("shared.", "shared_experts.", mlp());
}

/// Transformer Engine fuses a norm into the one projection that follows it. In torch_dist, local
/// layers with grouped attention give both norms those names, even before a mixture.
Table norms(const LayerConfig& layer) {
  const bool is_grouped = std::holds_alternative<GroupedAttentionConfig>(layer.attention);
  const auto norm = [&](std::string ours, const std::string& own, const std::string& fused,
                        bool engine_fuses) {
    return Line{
        std::move(ours),
        whole,
        {spelt(is_grouped ? fused : own, kDist, kLocal),
         spelt(engine_fuses ? fused : own, std::nullopt, kEngine), spelt(own), spelt(fused)}};
  };
  return {norm("attention_norm.weight", "input_layernorm.weight",
               "self_attention.linear_qkv.layer_norm_weight", is_grouped),
          norm("mlp_norm.weight", "pre_mlp_layernorm.weight", "mlp.linear_fc1.layer_norm_weight",
               std::holds_alternative<MlpConfig>(layer.feed_forward))};
}

Table whole_layer(const LayerConfig& layer) {
  const Table mixer{line("projection.weight", whole, "mapping_proj.weight"),
                    line("bias", whole, "bias"),
                    {"scale", whole, {{.names = {"alpha_pre", "alpha_post", "alpha_res"}}}}};
  const bool is_dense = std::holds_alternative<MlpConfig>(layer.feed_forward);
  return norms(layer) + under("attention.", "self_attention.", attention(layer)) +
         under("mlp.", "mlp.", is_dense ? mlp() : mixture()) +
         under("attention_residual.", "self_attention_hyper_connection.", mixer) +
         under("mlp_residual.", "mlp_hyper_connection.", mixer);
}

Table ending() {
  return {line("final.norm.weight", whole, "final_layernorm.weight"),
          line("final.collapse.projection.weight", whole, "hc_head_fn"),
          line("final.collapse.bias", whole, "hc_head_base"),
          line("final.collapse.scale", whole, "hc_head_scale")};
}

Table for_dist_only(Table table) {
  for (Line& entry : table) {
    std::erase_if(entry.spellings, [](const auto& spelling) { return spelling.format == kLegacy; });
    for (MegatronSpelling& spelling : entry.spellings) spelling.format = kDist;
  }
  return table;
}

/// Megatron has renamed its layer. torch_dist keeps the old name, as do older legacy files.
Table prediction(const LayerConfig& layer) {
  const Table old_names = under("layer.", "transformer_layer.", whole_layer(layer));
  const Table new_names = under("layer.", "mtp_model_layer.", whole_layer(layer));
  const Table inputs{line("embedding_norm.weight", whole, "enorm.weight"),
                     line("hidden_norm.weight", whole, "hnorm.weight"),
                     line("projection.weight", rows, "eh_proj.weight")};
  return under("mtp.", "mtp.layers.0.",
               for_dist_only(old_names) + new_names + old_names + inputs + ending());
}

/// Megatron has no such module. These are the names under which Megatron-Bridge carries it.
Table block_indexer() {
  return {pair_line("qk.weight", whole, "q_proj.weight", "k_proj.weight"),
          line("q_norm.weight", whole, "q_norm.weight"),
          line("k_norm.weight", whole, "k_norm.weight")};
}

/// A parameter that is listed again gains further spellings.
void add(NameMap& map, const Table& table, const MegatronRule& place) {
  for (const Line& entry : table) {
    MegatronRule& rule = map[entry.ours].megatron;
    if (rule.spellings.empty()) rule = place;
    rule.cut = entry.cut;
    rule.kv_heads = entry.kv_heads;
    rule.spellings.insert(rule.spellings.end(), entry.spellings.begin(), entry.spellings.end());
  }
}

}  // namespace theirs
}  // namespace

void add_megatron_names(NameMap& map, const ModelConfig& config, std::string_view model_type) {
  using namespace theirs;
  const std::string root = model_type == "minimax_m3_vl" ? "language_model." : "";
  const std::string embedding = "embedding.word_embeddings.weight";
  const std::string head = "output_layer.weight";

  MegatronRule first{.prefix = root};
  if (config.ties_embeddings) first.last_stage_copy = head;
  if (config.mtp_layer) first.last_stage_copy = embedding;
  add(map, {line("embedding.weight", vocabulary, embedding)}, first);

  for (int64_t layer = 0; layer < std::ssize(config.layers); ++layer) {
    const std::string ours = fmt::format("layers.{}.", layer);
    add(map, under(ours, "", whole_layer(config.layers[layer])),
        {.prefix = root + "decoder.layers.", .layer = layer});
    if (root.empty()) continue;
    for (const std::string& holder : {std::string(), root}) {
      const std::string indexer = fmt::format("{}lightning_indexers.{}.", holder, layer);
      add(map, under(ours + "attention.indexer.", indexer, block_indexer()), {});
    }
  }

  const MegatronRule last{.prefix = root, .is_on_last_stage = true};
  add(map, under("", "decoder.", ending()), last);
  if (!config.ties_embeddings) add(map, {line("head.weight", vocabulary, head)}, last);
  if (config.mtp_layer) add(map, prediction(*config.mtp_layer), last);
}

}  // namespace lockstep
