#include <algorithm>

#include "models/families/decoder.h"
#include "models/families/family.h"

namespace lockstep {

ModelConfig read_llama(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, {.max_positions = 2048});
  GroupedAttentionConfig attention = read_heads(config, model, exported);
  attention.has_qkv_bias = attention.has_output_bias = config.flag("attention_bias", false);
  config.expect("rope_interleaved", false);
  model.rope = read_full_rope(config, model, attention, 10'000);
  const MlpConfig mlp{config.size("intermediate_size"), config.flag("mlp_bias", false)};
  std::ranges::fill(model.layers, LayerConfig{attention, mlp});
  return model;
}

ModelConfig read_mixtral(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, {.max_positions = 131'072, .norm_eps = 1e-5});
  GroupedAttentionConfig attention = read_heads(config, model, exported);
  attention.window = config.size_or_none("sliding_window", std::nullopt);
  model.rope = read_full_rope(config, model, attention, 1'000'000);
  MoeConfig moe = read_experts(config, {"num_local_experts", "num_experts"}, 8, 2);
  moe.inner_width = config.size("intermediate_size");
  std::ranges::fill(model.layers, LayerConfig{attention, moe});
  return model;
}

}  // namespace lockstep
