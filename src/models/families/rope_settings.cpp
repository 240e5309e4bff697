#include "models/families/rope_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace lockstep {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double yarn_gain(double factor, double strength) {
  return factor <= 1 ? 1 : (0.1 * strength * std::log(factor)) + 1;
}

std::string read_rope_type(ConfigReader& section) {
  return section.choice(section.spelling({"rope_type", "type"}),
                        {"default", "linear", "llama3", "yarn"});
}

}  // namespace

RopeSettings::RopeSettings(ConfigReader& config, double default_theta)
    : RopeSettings(config, config.child(config.spelling({"rope_parameters", "rope_scaling"})),
                   default_theta) {
  theta_ = at_either_level("rope_theta").value_or(default_theta);
}

RopeSettings::RopeSettings(ConfigReader& config, ConfigReader& section, double theta)
    : RopeSettings(config, section, read_rope_type(section), theta) {}

RopeSettings::RopeSettings(ConfigReader& config, ConfigReader& section, std::string type,
                           double theta)
    : config_(config), section_(section), type_(std::move(type)), theta_(theta) {}

RopeSettings RopeSettings::unscaled(ConfigReader& config, double theta) {
  return {config, config, "default", theta};
}

std::optional<double> RopeSettings::at_either_level(std::string_view key) {
  config_.pass_over({key});
  section_.pass_over({key});
  if (!config_.has(key) && !section_.has(key)) return std::nullopt;
  const double value = (section_.has(key) ? section_ : config_).positive(key);
  if (config_.has(key) && config_.positive(key) != value) {
    config_.refuse(key, fmt::format("is {}, but the RoPE parameters say {}; set "
                                    "model.config.rope_parameters.{} instead",
                                    config_.positive(key), value, key));
  }
  return value;
}

RopeConfig RopeSettings::read(int64_t width, std::string_view width_key, int64_t max_positions) {
  if (width % 2 != 0) {
    config_.refuse(
        width_key,
        fmt::format("RoPE turns pairs of channels, but there are {}; make it even", width));
  }
  std::vector<double> frequencies(width / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        std::pow(theta_, -2.0 * static_cast<double>(pair) / static_cast<double>(width));
  }
  double amplitude = 1;
  if (type_ == "linear") {
    const double factor = section_.positive("factor");
    for (double& frequency : frequencies) frequency /= factor;
  } else if (type_ == "llama3") {
    apply_llama3(frequencies, max_positions);
  } else if (type_ == "yarn") {
    amplitude = apply_yarn(frequencies, max_positions);
  }
  return {.frequencies = {frequencies.begin(), frequencies.end()},
          .amplitude = amplitude,
          .theta = theta_};
}

// Pairs that turn few times within the original context are slowed, and those between blended.
void RopeSettings::apply_llama3(std::vector<double>& frequencies, int64_t max_positions) {
  const double factor = section_.positive("factor");
  const double few_turns = section_.positive("low_freq_factor");
  const double many_turns = section_.positive("high_freq_factor");
  if (many_turns < few_turns) {
    section_.refuse("high_freq_factor", fmt::format("is {}, below low_freq_factor, {}; swap them",
                                                    many_turns, few_turns));
  }
  const auto context =
      static_cast<double>(section_.size("original_max_position_embeddings", max_positions));
  for (double& frequency : frequencies) {
    const double turns = context * frequency / kTurn;
    const double kept = std::clamp((turns - few_turns) / (many_turns - few_turns), 0.0, 1.0);
    frequency = std::lerp(frequency / factor, frequency, kept);
  }
}

// The same idea with a ramp over the pairs' numbers. Returns the amplitude.
double RopeSettings::apply_yarn(std::vector<double>& frequencies, int64_t max_positions) {
  const double factor = section_.positive("factor");
  const auto context =
      static_cast<double>(section_.size("original_max_position_embeddings", max_positions));
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(context / (turns * kTurn)) / std::log(theta_);
  };
  const double fast = pair_with(section_.positive("beta_fast", 32));
  const double slow = pair_with(section_.positive("beta_slow", 1));
  const bool truncates = section_.flag("truncate", true);
  const double first = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncates ? std::ceil(slow) : slow, (2 * pairs) - 1);
  const double span = last == first ? 0.001 : last - first;
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double slowed = std::clamp((static_cast<double>(pair) - first) / span, 0.0, 1.0);
    frequencies[pair] = std::lerp(frequencies[pair], frequencies[pair] / factor, slowed);
  }

  const double strength = section_.real("mscale", 0);
  const double logit_strength = section_.real("mscale_all_dim", 0);
  const double amplitude = strength != 0 && logit_strength != 0
                               ? yarn_gain(factor, strength) / yarn_gain(factor, logit_strength)
                               : yarn_gain(factor, 1);
  return section_.positive("attention_factor", amplitude);
}

double RopeSettings::logit_factor() {
  if (type_ == "default") return 1;
  return std::pow(yarn_gain(section_.positive("factor"), section_.real("mscale_all_dim", 0)), 2);
}

}  // namespace lockstep
