#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recipe/recipe.h"

namespace lockstep {

/// What the rest of a recipe must say for a setting to have an effect.
struct Condition {
  std::string text;  ///< Completes "has no effect unless …".
  bool holds = true;
  Severity severity = Severity::warning;  ///< Of setting it nonetheless.
};

/// One key of the native format, tied to its member in one Recipe.
struct Setting {
  std::string key;
  std::string doc;
  std::string type;                       ///< With its range.
  std::function<void(const Node&)> read;  ///< Throws BadValue, and then leaves the member alone.
  std::function<Json()> write;
  std::optional<Condition> condition;
};

/// Every setting, in the order of the resolved file. The recipe must outlive the result, whose
/// conditions describe the recipe as it is now.
std::vector<Setting> schema_of(Recipe& recipe);

/// The dotted key of every setting.
std::vector<std::string> native_keys();

/// Two keys that give the same quantity in different ways, so that only one may be set.
struct Rivals {
  std::string_view usual;
  std::string_view replacement;
};
constexpr std::array kRivals{Rivals{"train.steps", "train.epochs"},
                             Rivals{"schedule.warmup_steps", "schedule.warmup_ratio"},
                             Rivals{"eval.every", "eval.every_samples"}};

}  // namespace lockstep
