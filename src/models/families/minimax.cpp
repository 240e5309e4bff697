#include <fmt/format.h>

#include <algorithm>

#include "models/families/decoder.h"
#include "models/families/family.h"

namespace lockstep {
namespace {

/// Published configs give only `rotary_dim`, and transformers reads only `partial_rotary_factor`.
int64_t read_rotary_width(ConfigReader& config, RopeSettings& rope, int64_t head_width,
                          Json& exported) {
  const auto head = static_cast<double>(head_width);
  const std::optional<double> share = rope.rotary_share();
  const auto from_share = static_cast<int64_t>(head * share.value_or(1));
  const int64_t width = config.size("rotary_dim", from_share);
  if (width > head_width) {
    config.refuse("rotary_dim",
                  fmt::format("{} channels cannot turn in a head of {}; use at most {}", width,
                              head_width, head_width));
  } else if (share && width != from_share) {
    config.refuse("rotary_dim",
                  fmt::format("is {}, but partial_rotary_factor {} turns {} channels; "
                              "make them agree, or set one to null",
                              width, *share, from_share));
  }
  if (!share && width < head_width) {
    exported["partial_rotary_factor"] = static_cast<double>(width) / head;
  }
  return width;
}

}  // namespace

ModelConfig read_minimax_m2(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, {.max_positions = 196'608});
  config.expect("use_qk_norm", true);
  config.expect("qk_norm_type", "per_layer");
  config.expect("use_routing_bias", true);
  config.expect("scoring_func", "sigmoid");
  config.expect("shared_intermediate_size", 0);
  config.expect("sliding_window", nullptr);
  read_untrained_mtp(config);
  for (const Json& type : config.list("attn_type_list")) {
    if (type != 1) config.refuse("attn_type_list", "only 1, softmax attention, is implemented");
  }

  GroupedAttentionConfig attention = read_heads(config, model, exported, 128);
  attention.qk_norm = QkNorm::across_heads;
  RopeSettings rope(config, 5'000'000);
  const int64_t rotary_width = read_rotary_width(config, rope, attention.head_width, exported);
  model.rope = rope.read(rotary_width, "rotary_dim", model.max_positions);

  MoeConfig moe = read_experts(config, {"num_local_experts", "num_experts"}, 256, 8);
  moe.inner_width = config.size("intermediate_size");
  moe.scoring = Scoring::sigmoid;
  moe.selection = Selection::biased_scores;
  std::ranges::fill(model.layers, LayerConfig{attention, moe});
  return model;
}

}  // namespace lockstep
