#pragma once

#include <string>
#include <vector>

#include "models/config.h"
#include "models/families/config_reader.h"

// What the DeepSeek families share.

namespace lockstep {

/// `names` are those of the implemented functions, the default first.
Scoring read_scoring(ConfigReader& config, const std::vector<std::string>& names);

/// All that MindFormers' models have around their attention, which it gives to every layer.
void read_mindformers_layers(ConfigReader& config, ModelConfig& model,
                             const AttentionConfig& attention);

/// Makes the first `num_hash_layers` layers take their experts from a table.
void read_hash_layers(ConfigReader& config, ModelConfig& model, int64_t fallback);

}  // namespace lockstep
