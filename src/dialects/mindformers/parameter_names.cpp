#include "dialects/mindformers/parameter_names.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "dialects/mindformers/model_parts.h"
#include "dialects/mindformers/sections.h"

namespace lockstep::mindformers {
namespace {

/// Far beyond any model, and few enough to list.
constexpr int64_t kMostLayers = 4096;

struct Name {
  std::string source;
  std::string native;       ///< Empty for a vector, which AdamW updates in any case.
  std::string every_layer;  ///< A glob for this matrix in all the layers that have it.
};

using Names = std::vector<Name>;

void append(Names& names, const Names& more) {
  names.insert(names.end(), more.begin(), more.end());
}

enum class MlpKind : uint8_t { dense, experts };

/// transformers' DeepSeek-V4 has no key for what it always has.
bool is_transformers_v4(Translation& translation) {
  return translation.effective(config_key("model_type"), text()) == "deepseek_v4";
}

Names latent_attention_names() {
  return {{"self_attention.k_layernorm.weight"},
          {"self_attention.linear_qkv.weight", "attention.latents.weight"},
          {"self_attention.linear_qb.weight", "attention.q_up.weight"},
          {"self_attention.linear_kvb.weight", "attention.kv_up.weight"}};
}

/// Two of these may be parts of one matrix here.
Names hybrid_attention_names(const Json& ratio) {
  Names names{{"self_attention.kv_layernorm.weight"},
              {"self_attention.core_attention.attn_sink"},
              {"self_attention.linear_q_down_proj.weight", "attention.latents.weight"},
              {"self_attention.linear_kv_proj.weight", "attention.latents.weight"},
              {"self_attention.linear_q_up_proj.weight", "attention.q_up.weight"},
              {"self_attention.linear_o_group_proj", "attention.output_groups.weight"}};
  if (ratio == 0) return names;
  const std::string compressor = "self_attention.core_attention.compressor.";
  append(names, {{compressor + "norm.weight"},
                 {compressor + "ape", "attention.compressor.position_bias"},
                 {compressor + "linear_wkv.weight", "attention.compressor.projection.weight"},
                 {compressor + "linear_wgate.weight", "attention.compressor.projection.weight"}});
  return names;
}

/// Relative to the layer.
Names layer_names(Translation& translation, int64_t layer, MlpKind mlp) {
  Names names{{"input_layernorm.weight"},
              {"pre_mlp_layernorm.weight"},
              {"self_attention.q_layernorm.weight"}};
  const std::vector<Json> ratios = compress_ratios(translation);
  append(names, ratios.empty()
                    ? latent_attention_names()
                    : hybrid_attention_names(layer < std::ssize(ratios) ? ratios[layer] : Json(0)));
  names.push_back({"self_attention.linear_proj.weight", "attention.output.weight"});
  if (mlp == MlpKind::dense) {
    append(names, {{"mlp.linear_fc1.weight", "mlp.gate_up.weight"},
                   {"mlp.linear_fc2.weight", "mlp.down.weight"}});
  } else {
    append(names, {{"mlp.router.weight", "mlp.router.weight"},
                   {"mlp.experts.weight1", "mlp.experts.gate_up.weight"},
                   {"mlp.experts.weight2", "mlp.experts.down.weight"}});
  }
  if (mlp == MlpKind::experts &&
      (config_count(translation, "n_shared_experts") > 0 || is_transformers_v4(translation))) {
    append(names, {{"mlp.shared_experts.linear_fc1.weight", "mlp.shared.gate_up.weight"},
                   {"mlp.shared_experts.linear_fc2.weight", "mlp.shared.down.weight"}});
  }
  if (config_count(translation, "hc_mult") > 0) {
    append(names, {{"attn_hc.mapping_proj.weight", "attention_residual.projection.weight"},
                   {"ffn_hc.mapping_proj.weight", "mlp_residual.projection.weight"}});
    for (const char* vector : {"bias", "alpha_pre", "alpha_post", "alpha_res"}) {
      append(names, {{join_keys("attn_hc", vector)}, {join_keys("ffn_hc", vector)}});
    }
  }
  return names;
}

/// What follows the last layer, and likewise the multi-token prediction layer.
Names final_names(Translation& translation) {
  Names names{{"final_layernorm.weight"}};
  if (translation.effective(config_key("hc_head"), flag()) == true ||
      is_transformers_v4(translation)) {
    append(names, {{"hc_head.hc_fn.weight", "final.collapse.projection.weight"},
                   {"hc_head.hc_base"},
                   {"hc_head.hc_scale"}});
  }
  return names;
}

Names within(const Name& scope, Names names) {
  for (Name& name : names) {
    name.source.insert(0, scope.source);
    if (name.native.empty()) continue;
    name.every_layer = (scope.every_layer.empty() ? scope.native : scope.every_layer) + name.native;
    name.native.insert(0, scope.native);
  }
  return names;
}

Names model_names(Translation& translation) {
  Names names = within({}, {{"embedding.word_embeddings.weight", "embedding.weight"}});
  if (translation.effective(config_key("tie_word_embeddings"), flag()) != true) {
    append(names, within({}, {{"output_layer.weight", "head.weight"}}));
  }
  const int64_t layers = std::min(config_count(translation, "num_hidden_layers"), kMostLayers);
  const int64_t dense_layers = config_count(translation, "first_k_dense_replace");
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Name scope{fmt::format("decoder.layers.{}.", layer), fmt::format("layers.{}.", layer),
                     "layers.*."};
    const MlpKind mlp = layer < dense_layers ? MlpKind::dense : MlpKind::experts;
    append(names, within(scope, layer_names(translation, layer, mlp)));
  }
  append(names, within({"decoder."}, final_names(translation)));
  if (config_count(translation, "num_nextn_predict_layers") > 0) {
    const Name scope{"mtp.layers.0.", "mtp."};
    append(names,
           within(scope,
                  {{"enorm.weight"}, {"hnorm.weight"}, {"eh_proj.weight", "projection.weight"}}));
    append(names, within(scope, final_names(translation)));
    append(names, within({"mtp.layers.0.transformer_layer.", "mtp.layer."},
                         layer_names(translation, layers, MlpKind::experts)));
  }
  return names;
}

}  // namespace

GlobTranslation translate_globs(Translation& translation, const std::vector<std::string>& globs) {
  GlobTranslation result{.unmatched = globs};
  Names chosen;
  std::set<std::string> not_in_every_layer;
  std::set<std::string> passed_over;
  for (const Name& name : model_names(translation)) {
    const auto matches = [&](const std::string& glob) { return matches_glob(glob, name.source); };
    std::erase_if(result.unmatched, matches);
    if (name.native.empty()) continue;
    if (std::ranges::any_of(globs, matches)) {
      chosen.push_back(name);
    } else {
      not_in_every_layer.insert(name.every_layer);
      passed_over.insert(name.native);
    }
  }
  std::set<std::string> emitted;
  for (const Name& name : chosen) {
    if (passed_over.contains(name.native)) result.in_part.push_back(name.source);
    const std::string& glob =
        not_in_every_layer.contains(name.every_layer) ? name.native : name.every_layer;
    if (emitted.insert(glob).second) result.native.push_back(glob);
  }
  return result;
}

}  // namespace lockstep::mindformers
