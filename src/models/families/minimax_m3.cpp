#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "models/families/decoder.h"
#include "models/families/family.h"
#include "models/families/layer_kinds.h"

namespace lockstep {
namespace {

constexpr const char* kText = "text_config";
constexpr const char* kSparse = "sparse_attention_config";
constexpr const char* kTied = "tie_word_embeddings";

/// The keys beside `text_config` that only describe the files, or image input.
constexpr std::array kDescriptiveKeys{"_name_or_path",
                                      "architectures",
                                      "auto_map",
                                      "transformers_version",
                                      "image_grid_pinpoints",
                                      "image_seq_length",
                                      "image_token_index",
                                      "video_token_index",
                                      "img_token_compression_config",
                                      "merged_hidden_size",
                                      "multimodal_projector_bias",
                                      "num_reward_heads",
                                      "process_image_mode",
                                      "projector_hidden_act",
                                      "vision_feature_layer",
                                      "vision_feature_select_strategy"};
constexpr std::array kOtherOuterKeys{"model_type",           "dtype", "torch_dtype",
                                     "quantization_config",  kText,   "vision_config",
                                     "projector_hidden_size"};

/// Counts what transformers would build.
VisionConfig read_vision(ConfigReader& outer, int64_t text_width) {
  constexpr int64_t kMostVisionLayers = 1000;
  constexpr double kMostElements = 1e18;
  ConfigReader& vision = outer.child("vision_config");
  vision.pass_over_the_rest();
  const int64_t layers = std::min(vision.count("num_hidden_layers", 32), kMostVisionLayers);
  const auto size = [&](std::string_view key, int64_t fallback) {
    return static_cast<double>(vision.size(key, fallback));
  };
  const auto linear = [](double in, double out) { return (in + 1) * out; };
  const double width = size("hidden_size", 1280);
  const double inner = size("intermediate_size", 5120);
  const double side = size("patch_size", 14);
  const double patch = size("num_channels", 3) * size("temporal_patch_size", 2) * side * side;
  const double norm = 2 * width;
  const double layer =
      (2 * norm) + (4 * linear(width, width)) + linear(width, inner) + linear(inner, width);
  const double tower = (patch * width) + norm + (static_cast<double>(layers) * layer);

  const auto text = static_cast<double>(text_width);
  const auto hidden = static_cast<double>(outer.size("projector_hidden_size", 6144));
  const double merge = size("spatial_merge_size", 2);
  const double projector =
      linear(width, hidden) + linear(merge * merge * text, hidden) + (2 * linear(hidden, text));
  const double elements = outer.has("vision_config") ? tower + projector : 0;
  return {layers, static_cast<int64_t>(std::min(elements, kMostElements))};
}

void expect_m3_features(ConfigReader& config) {
  config.pass_over({"model_type", "dtype", "torch_dtype"});
  config.expect("use_gemma_norm", true);
  config.expect("attention_output_gate", false);
  config.expect("use_qk_norm", true);
  config.expect("qk_norm_type", "per_head");
  config.expect("scoring_func", "sigmoid");
  config.expect("use_routing_bias", true);
  config.expect("n_shared_experts", 1);
  ConfigReader& sparse = config.child(kSparse);
  sparse.expect("use_sparse_attention", true);
  sparse.expect("sparse_score_type", "max");
  sparse.expect("sparse_init_block", 0);
  read_untrained_mtp(config);
}

/// transformers reads only `partial_rotary_factor`, and saves `rotary_dim` whatever that is.
RopeConfig read_m3_rope(ConfigReader& config, const ModelConfig& model, int64_t head_width,
                        Json& exported) {
  RopeSettings rope(config, 5'000'000);
  const auto head = static_cast<double>(head_width);
  const std::optional<double> share = rope.rotary_share();
  const int64_t stated = std::min(config.size("rotary_dim", head_width), head_width);
  if (share > 1) config.refuse("partial_rotary_factor", fmt::format("{} is above 1", *share));
  const int64_t width = share ? static_cast<int64_t>(head * std::min(*share, 1.0)) : stated;
  if (width != stated) config.mark_idle("rotary_dim", "partial_rotary_factor decides");
  if (!share && width < head_width) {
    exported["partial_rotary_factor"] = static_cast<double>(width) / head;
  }
  return rope.read(width, share ? "partial_rotary_factor" : "rotary_dim", model.max_positions);
}

/// A number that transformers saves under `key`, and MiniMax in `sparse_attention_config`.
int64_t read_index_setting(ConfigReader& config, const char* key, const char* published_key,
                           int64_t fallback) {
  ConfigReader& sparse = config.child(kSparse);
  const bool may_be_zero = key == std::string_view("index_local_blocks");
  const int64_t own = may_be_zero ? config.count(key, fallback) : config.size(key, fallback);
  const int64_t value =
      may_be_zero ? sparse.count(published_key, own) : sparse.size(published_key, own);
  if (config.has(key) && own != value) {
    config.refuse(key, fmt::format("is {}, but {}.{} means the same and is {}; set that instead",
                                   own, kSparse, published_key, value));
  }
  return value;
}

BlockIndexerConfig read_block_indexer(ConfigReader& config) {
  return {
      .head_width = read_index_setting(config, "index_head_dim", "sparse_index_dim", 128),
      .block_size = read_index_setting(config, "index_block_size", "sparse_block_size", 128),
      .top_k = read_index_setting(config, "index_topk_blocks", "sparse_topk_blocks", 16),
      .local_blocks = read_index_setting(config, "index_local_blocks", "sparse_local_block", 1)};
}

void check_block_indexer(ConfigReader& config, const BlockIndexerConfig& indexer,
                         const RopeConfig& rope) {
  check_indexer_width(config, indexer.head_width, rope);
  if (indexer.local_blocks > indexer.top_k) {
    config.refuse("index_local_blocks",
                  fmt::format("{} blocks cannot be among the {} that are kept; use at most {}",
                              indexer.local_blocks, indexer.top_k, indexer.top_k));
  }
}

void add_indexers(ConfigReader& config, ModelConfig& model, int64_t kv_heads, Json& exported) {
  const size_t layers = model.layers.size();
  ConfigReader& sparse = config.child(kSparse);
  const std::vector<size_t> is_sparse =
      read_kinds({config, "layer_types", {"full_attention", "minimax_m3_sparse"}},
                 {sparse, "sparse_attention_freq", {0, 1}}, layers);
  const std::vector<size_t> lacks_values =
      read_kinds({sparse, "sparse_disable_index_value", {0, 1}}, layers);
  const BlockIndexerConfig indexer = read_block_indexer(config);
  const int64_t heads =
      read_index_setting(config, "index_n_heads", "sparse_num_index_heads", kv_heads);
  if (!config.has("index_n_heads")) exported["index_n_heads"] = heads;

  bool has_indexers = false;
  for (size_t layer = 0; layer < std::min(layers, is_sparse.size()); ++layer) {
    if (is_sparse[layer] == 0) continue;
    has_indexers = true;
    std::get<GroupedAttentionConfig>(model.layers[layer].attention).indexer = indexer;
    if (lacks_values.empty() || lacks_values[layer] == 1) continue;
    sparse.refuse(
        "sparse_disable_index_value",
        fmt::format("is 0 for layer {}, but an indexer with values is not implemented", layer));
  }
  if (!has_indexers) return;
  check_block_indexer(config, indexer, model.rope);
  if (heads != kv_heads) {
    config.refuse(
        "index_n_heads",
        fmt::format("{} is not implemented; use one for each key/value head, {}", heads, kv_heads));
  }
}

void add_feed_forwards(ConfigReader& config, ModelConfig& model) {
  MoeConfig moe = read_experts(config, {"num_local_experts", "num_experts"}, 128, 4);
  moe.inner_width = config.size("intermediate_size");
  moe.shared_width = config.size("shared_intermediate_size", 3072);
  moe.scoring = Scoring::sigmoid;
  moe.selection = Selection::biased_scores;
  moe.weight_scale = config.positive("routed_scaling_factor", 2);
  const MlpConfig dense{config.size("dense_intermediate_size", 12'288)};
  const std::vector<size_t> has_experts =
      read_kinds({config, "mlp_layer_types", {"dense", "sparse"}},
                 {config, "moe_layer_freq", {0, 1}}, model.layers.size());
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer].feed_forward = moe;
    if (!has_experts.empty() && has_experts[layer] == 0) model.layers[layer].feed_forward = dense;
  }
}

ModelConfig read_m3_text(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, {.max_positions = 524'288, .silu_alias = "swigluoai"});
  expect_m3_features(config);
  model.norms_add_one = true;
  model.swiglu = {.limit = config.positive("swiglu_limit", 7),
                  .gate_gain = config.positive("swiglu_alpha", 1.702),
                  .up_offset = 1};

  GroupedAttentionConfig attention = read_heads(config, model, exported, 128);
  attention.qk_norm = QkNorm::per_head;
  model.rope = read_m3_rope(config, model, attention.head_width, exported);
  std::ranges::fill(model.layers, LayerConfig{attention});
  add_indexers(config, model, attention.kv_heads, exported);
  add_feed_forwards(config, model);

  for (const char* key : {"layer_types", "mlp_layer_types", "moe_layer_freq"}) {
    cut_to_layers(exported, key, model.layers.size());
  }
  for (const char* key : {"sparse_attention_freq", "sparse_disable_index_value"}) {
    if (exported.contains(kSparse)) cut_to_layers(exported[kSparse], key, model.layers.size());
  }
  return model;
}

}  // namespace

ModelConfig read_minimax_m3(ConfigReader& config, Json& exported) {
  for (const char* key : kDescriptiveKeys) config.pass_over({key});
  if (!exported[kText].is_object()) exported[kText] = Json::object();
  ModelConfig model = read_m3_text(config.child(kText), exported[kText]);
  model.ties_embeddings = config.flag(kTied, false) || model.ties_embeddings;
  model.vision = read_vision(config, model.width);
  return model;
}

Node nest_m3_text_keys(const Node& keys, Findings& findings) {
  Node nested = keys;
  if (keys.kind == Node::Kind::map && keys.find(kText) == nullptr) {
    nested.put(kText, {.kind = Node::Kind::map, .origin = keys.origin});
  }
  for (const Node& entry : keys.children) {
    const auto is_entry = [&](const char* key) { return entry.key == key; };
    if (std::ranges::any_of(kDescriptiveKeys, is_entry)) continue;
    if (std::ranges::any_of(kOtherOuterKeys, is_entry)) continue;
    const std::string inner = join_keys(kText, entry.key);
    const Node* rival = keys.find_value(inner);
    if (rival != nullptr && entry.key != kTied && to_json(*rival) != to_json(entry)) {
      findings.error("model-config", entry.origin,
                     fmt::format("is {}, but {} ({}) means the same and is {}; set only one",
                                 to_json(entry).dump(), inner, to_string(rival->origin.place),
                                 to_json(*rival).dump()));
    }
    if (rival == nullptr) nested.put(inner, entry);
    if (entry.key != kTied) nested.erase(entry.key);
  }
  return nested;
}

}  // namespace lockstep
