#include "weights/peft_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>
#include <utility>

#include "base/error.h"
#include "recipe/values.h"

namespace lockstep {
namespace {

/// Whether the setting is read, or cannot change what the stored tensors compute.
bool is_plain_lora(const Node& setting) {
  static const std::set<std::string> kHarmless{"alpha_pattern",
                                               "auto_mapping",
                                               "base_model_name_or_path",
                                               "eva_config",
                                               "exclude_modules",
                                               "inference_mode",
                                               "layers_pattern",
                                               "lora_alpha",
                                               "layers_to_transform",
                                               "lora_dropout",
                                               "megatron_core",
                                               "peft_version",
                                               "r",
                                               "rank_pattern",
                                               "qalora_group_size",
                                               "revision",
                                               "runtime_config",
                                               "target_modules",
                                               "use_rslora",
                                               "target_parameters"};
  const Json& value = setting.scalar;
  const bool is_off =
      setting.kind == Node::Kind::scalar ? value == false : setting.children.empty();
  if (is_off || kHarmless.contains(setting.key)) return true;
  if (setting.key == "peft_type") return value == "LORA";
  if (setting.key == "task_type") return value == "CAUSAL_LM";
  if (setting.key == "bias") return value == "none";
  // The other ways to start also change the base weights.
  return setting.key == "init_lora_weights" &&
         (value == true || value == "gaussian" || value == "eva" || value == "orthogonal");
}

void refuse_other_features(const Node& config, const Path& file) {
  if (config.find_value("peft_type") == nullptr) {
    throw InputError("{} has no `peft_type`, so PEFT did not write it", file.string());
  }
  Findings findings;
  for (const Node& setting : config.children) {
    if (is_plain_lora(setting)) continue;
    findings.error("unsupported", setting.origin,
                   fmt::format("{} is not implemented, only plain LoRA is; merge this adapter with "
                               "PEFT's `merge_and_unload`",
                               to_json(setting).dump()));
  }
  findings.throw_if_errors<InputError>();
}

/// The value of the first pattern that matches the end of a name, or else the general one.
template <typename Number>
std::function<double(const std::string&)> read_patterned(const Node& config, const char* key,
                                                         const char* patterns_key,
                                                         const ValueType<Number>& type) {
  constexpr double kPeftDefault = 8;
  const Node* general = config.find_value(key);
  std::vector<std::pair<std::regex, double>> patterns;
  if (const Node* map = config.find_value(patterns_key)) {
    if (map->kind != Node::Kind::map) refuse_type(*map, "a map from patterns to numbers");
    for (const Node& entry : map->children) {
      try {
        patterns.emplace_back(std::regex(R"((.*\.)?()" + entry.key + ")"), type.read(entry));
      } catch (const std::regex_error& error) {
        throw BadValue("unsupported", entry,
                       fmt::format("cannot read this regular expression: {}", error.what()));
      }
    }
  }
  return [patterns, otherwise = general != nullptr ? type.read(*general)
                                                   : kPeftDefault](const std::string& target) {
    for (const auto& [pattern, value] : patterns) {
      if (std::regex_match(target, pattern)) return value;
    }
    return otherwise;
  };
}

/// PEFT declares alpha a whole number, though it takes any.
Json alpha_json(double alpha) {
  constexpr double kLargestWhole = 1e15;
  const bool is_whole = alpha == std::floor(alpha) && alpha < kLargestWhole;
  return is_whole ? Json(static_cast<int64_t>(alpha)) : Json(alpha);
}

}  // namespace

PeftConfig::PeftConfig(const Path& file) {
  const Node config = read_json_file(file);
  refuse_other_features(config, file);
  rank_ = read_patterned(config, "r", "rank_pattern", whole(1, int64_t{1} << 20));
  alpha_ = read_patterned(config, "lora_alpha", "alpha_pattern", real(kPositive));
  if (const Node* on = config.find_value("use_rslora")) is_rank_stabilised_ = flag().read(*on);
  if (const Node* rate = config.find_value("lora_dropout")) dropout_ = real(kZeroToOne).read(*rate);
}

int64_t PeftConfig::rank_of(const std::string& target) const { return std::llround(rank_(target)); }

double PeftConfig::alpha_of(const std::string& target) const {
  return alpha_(target) * (is_rank_stabilised_ ? std::sqrt(rank_(target)) : 1);
}

Json peft_config_of(const std::vector<AdapterSpec>& adapters, double dropout) {
  const AdapterSpec& first = adapters.at(0);
  Json ranks = Json::object();
  Json alphas = Json::object();
  for (const AdapterSpec& adapter : adapters) {
    if (adapter.rank != first.rank) ranks[adapter.target] = adapter.rank;
    if (adapter.alpha != first.alpha) alphas[adapter.target] = alpha_json(adapter.alpha);
  }
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"inference_mode", true},
          {"r", first.rank},
          {"lora_alpha", alpha_json(first.alpha)},
          {"lora_dropout", dropout},
          {"bias", "none"},
          {"rank_pattern", std::move(ranks)},
          {"alpha_pattern", std::move(alphas)}};
}

}  // namespace lockstep
