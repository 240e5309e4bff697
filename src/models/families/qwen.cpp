#include <fmt/format.h>

#include <algorithm>

#include "models/families/decoder.h"
#include "models/families/family.h"
#include "models/families/layer_kinds.h"

namespace lockstep {
namespace {

constexpr DecoderDefaults kQwenDefaults{.max_positions = 32'768};
constexpr double kQwenTheta = 10'000;

std::optional<int64_t> read_window(ConfigReader& config) {
  config.pass_over({"max_window_layers"});
  if (config.flag("use_sliding_window", false)) return config.size_or_none("sliding_window", 4096);
  for (const char* key : {"sliding_window", "max_window_layers"}) {
    config.mark_idle(key, "use_sliding_window is false");
  }
  return std::nullopt;
}

/// For each layer: from `layer_types`, or else on the layers from `max_window_layers` on.
std::vector<std::optional<int64_t>> read_layer_windows(ConfigReader& config, size_t layers) {
  const std::optional<int64_t> window = read_window(config);
  const std::vector<Json> types = config.list("layer_types");
  const size_t first_windowed = config.count("max_window_layers", 28);
  if (!types.empty() && types.size() < layers) {
    config.refuse("layer_types", fmt::format("has {} entries for {} layers; list one a layer, or "
                                             "set model.config.layer_types=null",
                                             types.size(), layers));
  }
  std::vector<std::optional<int64_t>> windows(layers);
  for (size_t layer = 0; layer < layers; ++layer) {
    if (layer >= types.size()) {
      if (layer >= first_windowed) windows[layer] = window;
    } else if (types[layer] == "sliding_attention" && window) {
      windows[layer] = window;
    } else if (types[layer] != "full_attention") {
      config.refuse("layer_types",
                    fmt::format("has {}; use full_attention, or sliding_attention together with "
                                "use_sliding_window and sliding_window",
                                types[layer].dump()));
    }
  }
  return windows;
}

ModelConfig with_dense_layers(ConfigReader& config, Json& exported, ModelConfig model,
                              GroupedAttentionConfig attention) {
  model.rope = read_full_rope(config, model, attention, kQwenTheta);
  const MlpConfig mlp{config.size("intermediate_size")};
  const auto windows = read_layer_windows(config, model.layers.size());
  cut_to_layers(exported, "layer_types", model.layers.size());
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    attention.window = windows[layer];
    model.layers[layer] = {attention, mlp};
  }
  return model;
}

GroupedAttentionConfig with_qwen3_norms(ConfigReader& config, GroupedAttentionConfig attention) {
  attention.has_qkv_bias = attention.has_output_bias = config.flag("attention_bias", false);
  attention.qk_norm = QkNorm::per_head;
  return attention;
}

}  // namespace

ModelConfig read_qwen2(ConfigReader& config, Json& exported) {
  const ModelConfig model = read_decoder(config, kQwenDefaults);
  GroupedAttentionConfig attention = read_heads(config, model, exported);
  attention.has_qkv_bias = true;
  return with_dense_layers(config, exported, model, attention);
}

ModelConfig read_qwen3(ConfigReader& config, Json& exported) {
  const ModelConfig model = read_decoder(config, kQwenDefaults);
  const GroupedAttentionConfig heads = read_heads(config, model, exported, 128);
  return with_dense_layers(config, exported, model, with_qwen3_norms(config, heads));
}

ModelConfig read_qwen3_moe(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, kQwenDefaults);
  GroupedAttentionConfig attention = with_qwen3_norms(config, read_heads(config, model, exported));
  attention.window = read_window(config);
  config.mark_idle("max_window_layers", "in this family a window applies to every layer");
  model.rope = read_full_rope(config, model, attention, kQwenTheta);

  const MlpConfig mlp{config.size("intermediate_size", 6144)};
  MoeConfig moe = read_experts(config, {"num_experts", "num_local_experts"}, 128, 8);
  moe.inner_width = config.size("moe_intermediate_size", 768);
  moe.normalises_weights = config.flag("norm_topk_prob", false);

  const size_t sparse_step = config.size("decoder_sparse_step", 1);
  const std::vector<Json> dense_layers = config.list("mlp_only_layers");
  for (const Json& layer : dense_layers) {
    if (layer.is_number_integer() && layer >= 0 && layer < model.layers.size()) continue;
    config.refuse("mlp_only_layers", fmt::format("has {}, but the layers are 0-{}; remove it",
                                                 layer.dump(), model.layers.size() - 1));
  }
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    const bool is_dense =
        (layer + 1) % sparse_step != 0 || std::ranges::count(dense_layers, Json(layer)) > 0;
    model.layers[layer] = is_dense ? LayerConfig{attention, mlp} : LayerConfig{attention, moe};
  }
  return model;
}

}  // namespace lockstep
