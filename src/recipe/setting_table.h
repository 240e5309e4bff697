#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "recipe/schema.h"
#include "recipe/values.h"

namespace lockstep {

/// Collects the schema, section by section.
class SettingTable {
 public:
  template <typename T>
  void add(std::string_view name, T& member, const ValueType<T>& type, std::string doc,
           std::optional<Condition> condition = std::nullopt) {
    settings_.push_back({join_keys(section_, name), std::move(doc), type.description,
                         [&member, read = type.read](const Node& node) { member = read(node); },
                         [&member, write = type.write] { return write(member); },
                         std::move(condition)});
  }

  /// The keys that follow are inside this section.
  void enter(std::string section) { section_ = std::move(section); }

  std::vector<Setting> take() { return std::move(settings_); }

 private:
  std::string section_;
  std::vector<Setting> settings_;
};

/// `draft`, `stream` and `serve`.
void add_draft_sections(SettingTable& table, Recipe& recipe);
/// `flux` and `mlperf`.
void add_flux_sections(SettingTable& table, Recipe& recipe);

}  // namespace lockstep
