#pragma once

#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/families/config_reader.h"
#include "models/families/names.h"

namespace lockstep {

/// A family is a config reader and a way of naming tensors, over the shared blocks.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  /// Absent keys take transformers' defaults. Where it would read the config differently from us,
  /// the reader adds what settles that to `exported`.
  ModelConfig (*read)(ConfigReader& config, Json& exported);
  NameMap (*names)(const ModelConfig& config) = decoder_names;
  /// If set, it moves the text model's keys that are written at the top into `text_config`.
  Node (*nest_text_keys)(const Node& keys, Findings& findings) = nullptr;
};

const std::vector<Family>& families();

ModelConfig read_llama(ConfigReader& config, Json& exported);
ModelConfig read_qwen2(ConfigReader& config, Json& exported);
ModelConfig read_qwen3(ConfigReader& config, Json& exported);
ModelConfig read_qwen3_moe(ConfigReader& config, Json& exported);
ModelConfig read_mixtral(ConfigReader& config, Json& exported);
ModelConfig read_minimax_m2(ConfigReader& config, Json& exported);
ModelConfig read_minimax_m3(ConfigReader& config, Json& exported);
ModelConfig read_deepseek_v3(ConfigReader& config, Json& exported);
ModelConfig read_deepseek_v4(ConfigReader& config, Json& exported);
ModelConfig read_deepseek_v4_mla(ConfigReader& config, Json& exported);
ModelConfig read_deepseek_v4_hybrid(ConfigReader& config, Json& exported);

Node nest_m3_text_keys(const Node& keys, Findings& findings);

}  // namespace lockstep
