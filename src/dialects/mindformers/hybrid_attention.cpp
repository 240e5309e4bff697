// The keys of dsv4_hybrid attention, which is that of transformers' DeepSeek-V4.

#include <algorithm>

#include "dialects/mindformers/model_parts.h"
#include "dialects/mindformers/sections.h"

namespace lockstep::mindformers {
namespace {

/// A key that MindFormers reads under its name in a config, and under Megatron's.
struct Aliased {
  const char* name;
  const char* alias;
  Json fallback;
};

Json default_ratios() {
  Json ratios(61, Json(128));
  ratios.push_back(0);
  return ratios;
}

void copy_hybrid_sizes(Translation& translation) {
  const std::vector<Aliased> table{{"sliding_window", "csa_window_size", 128},
                                   {"compress_ratios", "csa_compress_ratios", default_ratios()},
                                   {"compress_rope_theta", "csa_compress_rotary_base", 160000.0},
                                   {"index_n_heads", "dsa_indexer_n_heads", 64},
                                   {"index_head_dim", "dsa_indexer_head_dim", 128},
                                   {"index_topk", "dsa_indexer_topk", 1024}};
  for (const auto& [name, alias, fallback] : table) {
    const std::string key = translation.agreed_alias(join_keys("model", name),
                                                     join_keys("model", alias), config_key(name));
    translation.copy({{key, config_key(name), fallback}});
  }
  const std::string width =
      translation.agreed_alias("model.v_head_dim", "model.head_dim", config_key("head_dim"));
  translation.copy({{width, config_key("head_dim"), 512},
                    {"model.o_groups", config_key("o_groups"), 16},
                    {"model.o_lora_rank", config_key("o_lora_rank"), 1024}});
}

void translate_hybrid_positions(Translation& translation) {
  const auto scaling = [](std::string_view name) {
    return join_keys(config_key("rope_parameters"), name);
  };
  translation.set(scaling("rope_type"), "yarn", "model.rotary_scaling_factor");
  translation.copy({{"model.rope_theta", config_key("rope_theta"), 10000.0},
                    {"model.rotary_scaling_factor", scaling("factor"), 40.0},
                    {"model.original_max_position_embeddings",
                     scaling("original_max_position_embeddings"), 4096},
                    {"model.beta_fast", scaling("beta_fast"), 32.0},
                    {"model.beta_slow", scaling("beta_slow"), 1.0}});
  translation.ignore(
      {{"model.position_embedding_type",
        "dsv4_hybrid uses yarn in compressed layers, and plain rope in the others"}});
  translation.ignore_all({"model.mscale", "model.mscale_all_dim"},
                         "dsv4_hybrid scales neither its rotations nor its logits");
}

void translate_indexer_training(Translation& translation) {
  const std::string key = "model.dsa_indexer_loss_coeff";
  translation.require({{key, 0}, {"model.csa_dense_mode", false}}, "model.config");
  translation.ignore({{"model.dsa_indexer_use_sparse_loss", "indexers are frozen"},
                      {"model.apply_dsa_kernel_fusion", kAscendOnly}});
  if (std::ranges::count(compress_ratios(translation), Json(kIndexedRatio)) == 0) return;
  translation.findings_for(config_key("compress_ratios"))
      .note(kDiffersUpstream, translation.origin("model.compress_ratios"),
            "the indexers of layers with a ratio of 4 are frozen; MindFormers can train them with "
            "a loss of their own");
}

}  // namespace

std::vector<Json> compress_ratios(Translation& translation) {
  const Json list = config_value(translation, "compress_ratios");
  return list.is_array() ? list.get<std::vector<Json>>() : std::vector<Json>{};
}

void translate_hybrid_attention(Translation& translation) {
  copy_hybrid_sizes(translation);
  translate_hybrid_positions(translation);
  translate_indexer_training(translation);
  translation.ignore_all({"model.kv_lora_rank", "model.qk_nope_head_dim"},
                         "in dsv4_hybrid it follows from the head's width");
  const std::string norms = "model.qk_layernorm";
  if (translation.read(norms, flag()) == false) {
    translation.ignore({{norms, "dsv4_hybrid always has these norms", Severity::warning}});
  }
}

}  // namespace lockstep::mindformers
