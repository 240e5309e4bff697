#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "models/config.h"
#include "models/families/config_reader.h"

namespace lockstep {

/// RoPE in either spelling: `rope_parameters`, or `rope_theta` beside `rope_scaling`.
class RopeSettings {
 public:
  RopeSettings(ConfigReader& config, double default_theta);
  /// With the type and its settings in `section`, and a base that the caller has read.
  RopeSettings(ConfigReader& config, ConfigReader& section, double theta);
  /// Plain RoPE, whatever the config's scaling is.
  static RopeSettings unscaled(ConfigReader& config, double theta);

  /// The share of a head's channels that turn, if the config gives one.
  std::optional<double> rotary_share() { return at_either_level("partial_rotary_factor"); }

  /// For `width` turning channels. `width_key` is the setting to blame if they cannot be paired.
  RopeConfig read(int64_t width, std::string_view width_key, int64_t max_positions);

  /// What DeepSeek multiplies its attention logits by under scaled RoPE.
  double logit_factor();

 private:
  RopeSettings(ConfigReader& config, ConfigReader& section, std::string type, double theta);

  std::optional<double> at_either_level(std::string_view key);
  void apply_llama3(std::vector<double>& frequencies, int64_t max_positions);
  double apply_yarn(std::vector<double>& frequencies, int64_t max_positions);

  ConfigReader& config_;
  ConfigReader& section_;
  std::string type_;
  double theta_;
};

}  // namespace lockstep
