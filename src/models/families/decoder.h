#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/families/config_reader.h"
#include "models/families/rope_settings.h"

// The keys that several families share.

namespace lockstep {

/// Where transformers' defaults differ by family.
struct DecoderDefaults {
  int64_t max_positions = 0;
  double norm_eps = 1e-6;
  const char* silu_alias = "swish";  ///< What else `hidden_act` may say.
};

/// All but RoPE and the content of the layers, which are there but blank.
ModelConfig read_decoder(ConfigReader& config, const DecoderDefaults& defaults);

/// Heads and their width; without a `default_head_width` that is the model's width by the heads.
GroupedAttentionConfig read_heads(ConfigReader& config, const ModelConfig& model, Json& exported,
                                  std::optional<int64_t> default_head_width = std::nullopt);

/// RoPE on whole heads.
RopeConfig read_full_rope(ConfigReader& config, const ModelConfig& model,
                          const GroupedAttentionConfig& attention, double default_theta);

/// Refuses an indexer whose heads have fewer channels than RoPE turns.
void check_indexer_width(ConfigReader& config, int64_t head_width, const RopeConfig& rope);

/// How many experts there are, under any of its names, and how many a token takes.
MoeConfig read_experts(ConfigReader& config, std::initializer_list<std::string_view> count_keys,
                       int64_t default_experts, int64_t default_top_k);

/// For a family whose multi-token prediction layers are announced, but never trained.
void read_untrained_mtp(ConfigReader& config);

}  // namespace lockstep
