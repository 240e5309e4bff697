#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "models/families/decoder.h"
#include "models/families/deepseek.h"
#include "models/families/family.h"
#include "models/families/layer_kinds.h"

namespace lockstep {
namespace {

constexpr DecoderDefaults kV4Defaults{.max_positions = 1'048'576};
constexpr const char* kSparseKind = "compressed_sparse_attention";
constexpr const char* kHeavyKind = "heavily_compressed_attention";
constexpr const char* kRotaryShare = "partial_rotary_factor";

/// In the order of `layer_types` and `compress_ratios` below.
enum V4Kind : uint8_t { kWindowOnly, kSparseEntries, kAllEntries };

struct V4Ropes {
  RopeConfig main;
  RopeConfig compress;  ///< For every layer that has a compressor.
};

int64_t rotary_width_of(ConfigReader& config, double share, int64_t head_width) {
  if (share > 1) config.refuse(kRotaryShare, fmt::format("{} is above 1", share));
  return static_cast<int64_t>(static_cast<double>(head_width) * std::min(share, 1.0));
}

/// As transformers saves them: a whole section for each.
V4Ropes read_nested_ropes(ConfigReader& config, ConfigReader& sections, int64_t head_width,
                          int64_t max_positions) {
  for (const char* key : {"rope_theta", "compress_rope_theta", "qk_rope_head_dim", kRotaryShare}) {
    config.mark_idle(key, "rope_parameters.main and rope_parameters.compress decide");
  }
  const auto read = [&](const char* name) {
    ConfigReader& section = sections.child(name);
    const int64_t width = rotary_width_of(section, section.positive(kRotaryShare), head_width);
    return RopeSettings(section, section, section.positive("rope_theta"))
        .read(width, kRotaryShare, max_positions);
  };
  return {read("main"), read("compress")};
}

/// As published: the scaling is that of the compressed layers, and leaves the amplitude at 1.
V4Ropes read_flat_ropes(ConfigReader& config, ConfigReader& scaling, int64_t head_width,
                        int64_t max_positions) {
  for (const char* key : {"rope_theta", kRotaryShare}) {
    scaling.mark_idle(key, "this family reads it at the top of the config");
  }
  const int64_t from_share =
      rotary_width_of(config, config.positive(kRotaryShare, 0.125), head_width);
  const int64_t width = config.size("qk_rope_head_dim", from_share);
  if (width > head_width || (config.has(kRotaryShare) && width != from_share)) {
    config.refuse("qk_rope_head_dim",
                  fmt::format("{} channels must fit a head of {}, and agree with any {}", width,
                              head_width, kRotaryShare));
    return {};
  }
  V4Ropes ropes{RopeSettings::unscaled(config, config.positive("rope_theta", 10'000))
                    .read(width, "qk_rope_head_dim", max_positions)};
  if (width % 2 != 0) return ropes;
  ropes.compress = RopeSettings(config, scaling, config.positive("compress_rope_theta", 160'000))
                       .read(width, "qk_rope_head_dim", max_positions);
  if (!scaling.has("attention_factor")) ropes.compress.amplitude = 1;
  return ropes;
}

V4Ropes read_v4_ropes(ConfigReader& config, int64_t head_width, int64_t max_positions) {
  ConfigReader& section = config.child(config.spelling({"rope_parameters", "rope_scaling"}));
  V4Ropes ropes = section.has("main") && section.has("compress")
                      ? read_nested_ropes(config, section, head_width, max_positions)
                      : read_flat_ropes(config, section, head_width, max_positions);
  ropes.main.pairing = ropes.compress.pairing = ops::RopePairs::adjacent;
  return ropes;
}

int64_t read_rate(ConfigReader& config, const char* kind, const char* older_key, int64_t fallback,
                  Json& exported) {
  const int64_t listed = config.child("compress_rates").size(kind, fallback);
  const int64_t rate = config.size(older_key, listed);
  if (config.child("compress_rates").has(kind) && rate != listed) {
    config.refuse(older_key,
                  fmt::format("is {}, but compress_rates.{} means the same and is {}; set only one",
                              rate, kind, listed));
  }
  // transformers does not complete a map that has only one of the rates.
  if (exported.value("compress_rates", Json()).is_object()) exported["compress_rates"][kind] = rate;
  return rate;
}

/// By V4Kind.
std::array<CompressedAttentionConfig, 3> read_v4_attentions(ConfigReader& config,
                                                            ModelConfig& model, Json& exported) {
  config.expect("attention_bias", false);
  config.mark_idle("num_key_value_heads", "this attention has one head of keys and values");
  CompressedAttentionConfig window{.heads = config.size("num_attention_heads"),
                                   .head_width = config.size("head_dim", 512),
                                   .query_rank = config.size("q_lora_rank", 1024),
                                   .output_groups = config.size("o_groups", 8),
                                   .output_rank = config.size("o_lora_rank", 1024),
                                   .window = config.size("sliding_window", 128)};
  if (window.heads % window.output_groups != 0) {
    config.refuse("o_groups",
                  fmt::format("{} heads do not form {} equal groups; use a divisor of {}",
                              window.heads, window.output_groups, window.heads));
  }
  const V4Ropes ropes = read_v4_ropes(config, window.head_width, model.max_positions);
  model.rope = window.rope = ropes.main;

  CompressedAttentionConfig heavy = window;
  heavy.rope = ropes.compress;
  CompressedAttentionConfig sparse = heavy;
  heavy.compressor = {.rate = read_rate(config, kHeavyKind, "compress_rate_hca", 128, exported)};
  sparse.compressor = {.rate = read_rate(config, kSparseKind, "compress_rate_csa", 4, exported),
                       .indexer = EntryIndexerConfig{config.size("index_n_heads", 64),
                                                     config.size("index_head_dim", 128),
                                                     config.size("index_topk", 512)}};
  return {window, sparse, heavy};
}

void read_v4_attention(ConfigReader& config, ModelConfig& model, Json& exported) {
  const auto attentions = read_v4_attentions(config, model, exported);
  const size_t layers = model.layers.size();
  std::vector<size_t> kinds =
      read_kinds({config, "layer_types", {"sliding_attention", kSparseKind, kHeavyKind}},
                 {config, "compress_ratios", {0, 4, 128}}, layers);
  cut_to_layers(exported, "layer_types", layers);
  for (size_t layer = kinds.size(); layer < layers; ++layer) {
    kinds.push_back(layer > 1 && layer % 2 == 1 ? kSparseEntries : kAllEntries);
  }
  kinds.resize(layers + 1, kWindowOnly);
  for (size_t layer = 0; layer < layers; ++layer) {
    model.layers[layer].attention = attentions[kinds[layer]];
  }
  if (model.mtp_layer) model.mtp_layer->attention = attentions[kinds.back()];

  if (std::ranges::count(kinds, kSparseEntries) > 0) {
    check_indexer_width(config, config.size("index_head_dim", 128),
                        attentions[kSparseEntries].rope);
  }
}

MoeConfig read_v4_moe(ConfigReader& config, Json& exported) {
  config.expect("mlp_bias", false);
  config.expect("topk_method", "noaux_tc");
  config.expect("norm_topk_prob", true);
  config.expect("n_shared_experts", 1);
  config.pass_over({"expert_dtype"});
  exported.erase("expert_dtype");
  MoeConfig moe = read_experts(config, {"n_routed_experts", "num_local_experts"}, 256, 6);
  moe.inner_width =
      config.size(config.spelling({"moe_intermediate_size", "intermediate_size"}), 2048);
  moe.shared_width = moe.inner_width;
  moe.scoring = read_scoring(config, {"sqrtsoftplus", "sigmoid", "softmax"});
  moe.selection = Selection::biased_scores;
  moe.weight_scale = config.positive("routed_scaling_factor", 1.5);
  return moe;
}

void read_v4_hash_layers(ConfigReader& config, ModelConfig& model, Json& exported) {
  const std::vector<size_t> is_hashed =
      read_kinds({config, "mlp_layer_types", {"moe", "hash_moe"}}, model.layers.size());
  if (is_hashed.empty()) return read_hash_layers(config, model, 3);
  config.mark_idle("num_hash_layers", "mlp_layer_types decides");
  cut_to_layers(exported, "mlp_layer_types", model.layers.size());
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    auto& moe = std::get<MoeConfig>(model.layers[layer].feed_forward);
    if (is_hashed[layer] == 1) moe.selection = Selection::token_table;
  }
}

/// Whether to train a multi-token prediction layer, which transformers does not have.
bool read_v4_mtp(ConfigReader& config) {
  const char* key = "num_nextn_predict_layers";
  const int64_t count = config.count(key, 1);
  if (!config.flag("train_mtp", false)) {
    if (count > 0) config.mark_idle(key, "without train_mtp such a layer is only carried along");
    return false;
  }
  if (count > 1) config.refuse(key, fmt::format("{} is not implemented; only 0 and 1 are", count));
  return count > 0;
}

}  // namespace

ModelConfig read_deepseek_v4(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, kV4Defaults);
  model.swiglu.limit = config.positive("swiglu_limit", 10);
  model.hyper = {.streams = config.size("hc_mult", 4),
                 .options = {.norm_eps = model.norm_eps,
                             .mix_eps = config.positive("hc_eps", 1e-6),
                             .sinkhorn_iterations = config.count("hc_sinkhorn_iters", 20)},
                 .has_head = true};
  const LayerConfig layer{.feed_forward = read_v4_moe(config, exported)};
  std::ranges::fill(model.layers, layer);
  if (read_v4_mtp(config)) model.mtp_layer = layer;
  read_v4_hash_layers(config, model, exported);
  read_v4_attention(config, model, exported);
  // transformers refuses a whole number for these.
  for (const char* key : {"swiglu_limit", "routed_scaling_factor"}) {
    if (config.has(key)) exported[key] = config.positive(key);
  }
  return model;
}

ModelConfig read_deepseek_v4_hybrid(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, kV4Defaults);
  read_mindformers_layers(config, model, {});
  read_v4_attention(config, model, exported);
  return model;
}

}  // namespace lockstep
