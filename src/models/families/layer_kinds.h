#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "models/families/config_reader.h"

// Lists in a config that give each layer a kind. They may go on past the last layer, so that
// `num_hidden_layers` can be lowered without rewriting them.

namespace lockstep {

struct KindList {
  ConfigReader& config;
  std::string_view key;
  std::vector<Json> spellings;  ///< Of kind 0, kind 1, and so on.
};

/// Each layer's kind, and any that follow. Empty if the list is absent or bad.
std::vector<size_t> read_kinds(const KindList& list, size_t layers);

/// From whichever of two equivalent lists is there; they may not disagree. Empty without both.
std::vector<size_t> read_kinds(const KindList& list, const KindList& published, size_t layers);

/// Cuts the list under `key`, if there is one, to the layers, which transformers insists on.
void cut_to_layers(Json& exported, std::string_view key, size_t layers);

}  // namespace lockstep
