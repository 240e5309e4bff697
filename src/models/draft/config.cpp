#include "models/draft/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/families/config_reader.h"
#include "models/families/rope_settings.h"

namespace lockstep {
namespace {

/// numerator / denominator with ties to even, as Python rounds.
int64_t round_to_even(int64_t numerator, int64_t denominator) {
  const int64_t below = numerator / denominator;
  const int64_t twice_the_rest = 2 * (numerator % denominator);
  if (twice_the_rest == denominator) return below + (below % 2);
  return below + (twice_the_rest > denominator ? 1 : 0);
}

std::vector<int64_t> read_taps(ConfigReader& dflash, const DraftConfig& draft) {
  std::vector<int64_t> taps;
  for (const Json& layer : dflash.list("target_layer_ids")) {
    if (layer.is_number_integer() && layer >= 0 && layer < draft.target_layers) {
      taps.push_back(layer);
    } else {
      dflash.refuse("target_layer_ids", fmt::format("lists {}, but the target's layers are 0 to {}",
                                                    layer.dump(), draft.target_layers - 1));
    }
  }
  if (!std::ranges::is_sorted(taps))
    dflash.refuse("target_layer_ids", "must be in ascending order");
  return taps.empty() ? spread_taps(draft.target_layers, draft.layers) : taps;
}

std::optional<int64_t> read_draft_window(ConfigReader& config, ConfigReader& dflash) {
  dflash.expect("causal", false, "use a draft whose slots all see each other");
  if (dflash.flag("use_swa", false)) return dflash.size("swa_window_size");
  const std::vector<Json> kinds = config.list("layer_types");
  if (std::ranges::any_of(kinds, [](const Json& kind) { return kind != "full_attention"; })) {
    config.refuse("layer_types",
                  "a window on some layers is not implemented; use a draft with full attention, or "
                  "one whose dflash_config has use_swa");
  }
  return std::nullopt;
}

/// Drafts come from several trainers, and a key of theirs may describe another kind of draft.
void warn_of_unread_keys(ConfigReader& config, const ConfigReader& dflash, Findings& findings) {
  config.pass_over({"_name_or_path", "architectures", "auto_map", "block_size", "bos_token_id",
                    "dtype", "eos_token_id", "layer_types", "max_window_layers", "model_type",
                    "pad_token_id", "sliding_window", "tie_word_embeddings", "torch_dtype",
                    "transformers_version", "use_cache", "use_sliding_window"});
  for (const std::vector<const Node*>& entries : {config.unread(), dflash.unread()}) {
    for (const Node* entry : entries) {
      if (entry->key == "attention_dropout" && entry->scalar == 0) continue;
      findings.warning("no-effect", entry->origin,
                       "has no effect here; if it matters to the trainer that wrote this draft, "
                       "the draft will behave differently");
    }
  }
}

}  // namespace

std::vector<int64_t> spread_taps(int64_t target_layers, int64_t draft_layers) {
  if (draft_layers == 1) return {target_layers / 2};
  const int64_t span = std::max<int64_t>(1, target_layers - 3) - 1;
  const int64_t gaps = draft_layers - 1;
  std::vector<int64_t> taps(draft_layers);
  for (int64_t tap = 0; tap < draft_layers; ++tap)
    taps[tap] = round_to_even(gaps + (tap * span), gaps);
  return taps;
}

std::vector<int64_t> capture_layers_of(const std::vector<int64_t>& tapped_layers,
                                       int64_t target_layers) {
  std::vector<int64_t> captured = tapped_layers;
  for (int64_t& layer : captured) ++layer;
  captured.push_back(target_layers);
  return captured;
}

RopeConfig unscaled_rope(double theta, int64_t head_width) {
  RopeConfig rope{.theta = theta};
  for (int64_t channel = 0; channel < head_width; channel += 2) {
    const double exponent = static_cast<double>(channel) / static_cast<double>(head_width);
    rope.frequencies.push_back(static_cast<float>(std::pow(theta, -exponent)));
  }
  return rope;
}

Json exported_config(const DraftConfig& draft, const Json& rope_scaling) {
  Json config{{"architectures", {"DFlashDraftModel"}},
              {"model_type", "qwen3"},
              {"block_size", draft.block_size},
              {"dflash_config",
               {{"mask_token_id", draft.mask_token}, {"target_layer_ids", draft.tapped_layers}}},
              {"num_target_layers", draft.target_layers},
              {"hidden_size", draft.width},
              {"num_hidden_layers", draft.layers},
              {"num_attention_heads", draft.heads},
              {"num_key_value_heads", draft.kv_heads},
              {"head_dim", draft.head_width},
              {"intermediate_size", draft.inner_width},
              {"hidden_act", "silu"},
              {"rms_norm_eps", draft.norm_eps},
              {"vocab_size", draft.vocabulary},
              {"max_position_embeddings", draft.max_positions},
              {"initializer_range", draft.init_deviation},
              {"attention_bias", false},
              {"attention_dropout", 0.0},
              {"rope_theta", draft.rope.theta},
              {"rope_scaling", rope_scaling.empty() ? Json() : rope_scaling},
              {"tie_word_embeddings", false},
              {"torch_dtype", "float32"},
              {"layer_types", std::vector<std::string>(draft.layers, "full_attention")}};
  if (draft.window) {
    config["sliding_window"] = *draft.window;
    config["dflash_config"].update(
        {{"use_swa", true}, {"swa_window_size", *draft.window}, {"causal", false}});
  }
  return config;
}

DraftConfig read_draft_config(const Node& config, Findings& findings) {
  ConfigReader reader(config, findings);
  if (!reader.has("dflash_config")) {
    reader.refuse("dflash_config", "is missing, so this is no DFlash draft; name a draft's export");
    return {};
  }
  constexpr int64_t kMostDraftLayers = 1 << 20;
  if (reader.size("num_hidden_layers") > kMostDraftLayers) {
    reader.refuse("num_hidden_layers", fmt::format("must be at most {}", kMostDraftLayers));
    return {};
  }
  ConfigReader& dflash = reader.child("dflash_config");
  DraftConfig draft{
      .layers = reader.size("num_hidden_layers"),
      .width = reader.size("hidden_size"),
      .heads = reader.size("num_attention_heads"),
      .kv_heads = reader.size("num_key_value_heads"),
      .head_width = reader.size("head_dim", 128),
      .inner_width = reader.size("intermediate_size"),
      .norm_eps = reader.positive("rms_norm_eps", DraftConfig{}.norm_eps),
      .init_deviation = reader.positive("initializer_range", DraftConfig{}.init_deviation),
      .window = read_draft_window(reader, dflash),
      .block_size = (dflash.has("block_size") ? dflash : reader).size("block_size"),
      .mask_token = dflash.count("mask_token_id", 0),
      .vocabulary = reader.size("vocab_size"),
      .max_positions = reader.size("max_position_embeddings", 32'768),
      .target_layers = reader.size("num_target_layers")};
  draft.rope = RopeSettings(reader, 10'000).read(draft.head_width, "head_dim", draft.max_positions);
  draft.tapped_layers = read_taps(dflash, draft);
  reader.expect("hidden_act", "silu");
  reader.expect("attention_bias", false);
  if (!dflash.has("mask_token_id") || draft.mask_token >= draft.vocabulary) {
    dflash.refuse("mask_token_id",
                  fmt::format("must be a token from 0 to {}", draft.vocabulary - 1));
  }
  if (draft.heads % draft.kv_heads != 0) {
    reader.refuse("num_key_value_heads", fmt::format("is {}, which does not divide the {} heads",
                                                     draft.kv_heads, draft.heads));
  }
  warn_of_unread_keys(reader, dflash, findings);
  return draft;
}

}  // namespace lockstep
