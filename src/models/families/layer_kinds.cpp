#include "models/families/layer_kinds.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {

std::vector<size_t> read_kinds(const KindList& list, size_t layers) {
  const auto& [config, key, spellings] = list;
  const std::vector<Json> entries = config.list(key);
  if (config.has(key) && entries.size() < layers) {
    config.refuse(key, fmt::format("has {} entries for {} layers; list one a layer, or set it to "
                                   "null",
                                   entries.size(), layers));
    return {};
  }
  std::vector<size_t> kinds;
  for (const Json& entry : entries) {
    const auto found = std::find(spellings.begin(), spellings.end(), entry);
    if (found == spellings.end()) {
      config.refuse(key, fmt::format("has {}, but each entry must be one of {}", entry.dump(),
                                     Json(spellings).dump()));
      return {};
    }
    kinds.push_back(found - spellings.begin());
  }
  return kinds;
}

std::vector<size_t> read_kinds(const KindList& list, const KindList& published, size_t layers) {
  std::vector<size_t> kinds = read_kinds(list, layers);
  std::vector<size_t> others = read_kinds(published, layers);
  if (others.empty()) {
    kinds.resize(std::min(kinds.size(), layers));
    return kinds;
  }
  for (size_t layer = 0; layer < std::min(kinds.size(), layers); ++layer) {
    if (kinds[layer] == others[layer]) continue;
    list.config.refuse(
        list.key, fmt::format("has {} for layer {}, but {} has {}; make them agree, or set one to "
                              "null",
                              list.spellings[kinds[layer]].dump(), layer, published.key,
                              published.spellings[others[layer]].dump()));
    break;
  }
  return others;
}

void cut_to_layers(Json& exported, std::string_view key, size_t layers) {
  const auto list = exported.find(key);
  if (list == exported.end() || !list->is_array()) return;
  while (list->size() > layers) list->erase(list->size() - 1);
}

}  // namespace lockstep
