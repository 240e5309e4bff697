#pragma once

#include <string>
#include <string_view>

#include "recipe/node.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Every native key with its value, defaults included; what is unset is null.
Json to_json(const Recipe& recipe);

/// The same as a native recipe. Reading it back gives an equal Recipe.
std::string to_yaml(const Recipe& recipe);

/// The content of docs/recipe-reference.md.
std::string reference_page();

/// As a recipe writes it: "mlp.experts".
std::string_view name_of(Module module);

}  // namespace lockstep
