#include "models/families/unused_mtp.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "weights/folder_files.h"

namespace lockstep {
namespace {

constexpr std::array kMtpCountKeys{"num_nextn_predict_layers", "num_mtp_layers"};

Json scalar_at(const Node& config, std::string_view key) {
  const Node* node = config.find_value(key);
  return node != nullptr ? node->scalar : Json();
}

std::string stored_layer(int64_t layer) { return fmt::format("model.layers.{}.", layer); }

bool has_tensor_under(const std::set<std::string>& names, const std::string& prefix) {
  const auto next = names.lower_bound(prefix);
  return next != names.end() && next->starts_with(prefix);
}

/// Whether the family stores such layers as more layers of the trunk.
bool stores_mtp_as_layers(const Node& config) {
  const Json type = scalar_at(config, "model_type");
  return type == "deepseek_v3" || type == "deepseek_v4_mla" || type == "minimax_m2";
}

int64_t announced_mtp_layers(const Node& config) {
  for (const char* key : {kMtpCountKeys[0], kMtpCountKeys[1], "num_mtp_modules"}) {
    if (const Json count = scalar_at(config, key); count.is_number_integer()) return count;
  }
  return 0;
}

void write_mtp_count(Node& config, const Node& count) {
  for (const char* key : kMtpCountKeys) {
    if (config.has(key)) config.put(key, count);
  }
}

}  // namespace

void settle_mtp_count(const Recipe& recipe, const ModelSource& source, Node& config,
                      Findings& findings) {
  const Node* first = recipe.model.config.find_value(kMtpCountKeys[0]);
  const Node* second = recipe.model.config.find_value(kMtpCountKeys[1]);
  if (first != nullptr && second != nullptr) return;
  if (first != nullptr || second != nullptr) {
    return write_mtp_count(config, first != nullptr ? *first : *second);
  }

  const Json layers = scalar_at(source.config, "num_hidden_layers");
  const bool is_v3 = scalar_at(config, "model_type") == "deepseek_v3";
  if (source.kind != ModelSource::Kind::folder || !is_v3 || !layers.is_number_integer()) return;
  const char* key = config.has(kMtpCountKeys[1]) ? kMtpCountKeys[1] : kMtpCountKeys[0];
  if (scalar_at(config, key) == 0) return;
  if (has_tensor_under(tensor_names(*source.weights), stored_layer(layers))) return;

  const Origin origin = config.has(key) ? config.find(key)->origin : recipe.origin("model.from");
  findings.warning("mtp-absent", origin,
                   "the config asks for a multi-token prediction layer, but the folder has no "
                   "tensor of it, as after transformers' save_pretrained, so the model has none; "
                   "model.config.num_nextn_predict_layers=0 says so");
  config.put(key, from_json(0, origin));
  write_mtp_count(config, from_json(0, origin));
}

void carry_unused_mtp(const ModelSource& source, const ModelConfig& model, NameMap& names) {
  if (model.mtp_layer || !source.weights || !stores_mtp_as_layers(source.config)) return;
  const auto carry = [&](const std::string& prefix) { names.carried.push_back({prefix, prefix}); };
  if (scalar_at(source.config, "model_type") == "minimax_m2") {
    carry("mtp.");
    carry("model.mtp.");
  }
  // With fewer layers than the source has, the next one is part of its trunk.
  const int64_t layers = std::ssize(model.layers);
  if (scalar_at(source.config, "num_hidden_layers") != layers) return;

  // An export of ours carries such a layer without announcing it.
  const bool is_folder = source.kind == ModelSource::Kind::folder;
  const auto stored = is_folder ? tensor_names(*source.weights) : std::set<std::string>{};
  const int64_t announced = announced_mtp_layers(source.config);
  for (int64_t layer = layers; has_tensor_under(stored, stored_layer(layer)); ++layer) {
    const bool is_mtp = stored.contains(stored_layer(layer) + "eh_proj.weight");
    if (is_mtp || layer - layers < announced) carry(stored_layer(layer));
  }
}

}  // namespace lockstep
