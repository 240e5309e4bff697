#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "data/input.h"
#include "data/prepared.h"
#include "data/tokenizer.h"
#include "recipe/recipe.h"

namespace lockstep::data {

struct PrepareSettings {
  std::map<std::string, std::string> columns;  ///< Our name → the file's.
  LossOn loss_on = LossOn::replies;
};

/// As the recipe and the manifest spell it.
std::string_view name_of(LossOn loss_on);

/// Tokenises and merges the inputs into a prepared folder, which appears whole or not at all. An
/// earlier prepared folder is replaced; anything else at `output` is refused.
Manifest prepare_text(std::span<const Input> inputs, const PrepareSettings& settings,
                      Tokenizer& tokenizer, const Path& output);

/// The prepared folder of text, JSON or Parquet files, in the cache. Made once, under a lock.
Path prepare_cached(const Input& input, const PrepareSettings& settings, Tokenizer& tokenizer);

/// A complaint about the mapped columns that are not among those `read`, if there are any.
std::optional<std::string> unread_columns(const std::map<std::string, std::string>& columns,
                                          const std::set<std::string>& read);

}  // namespace lockstep::data
