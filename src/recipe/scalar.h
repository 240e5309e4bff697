#pragma once

#include <string_view>

#include "recipe/node.h"

namespace lockstep {

/// What unquoted YAML text stands for, in any locale: null, a bool (`true`, `True`, `yes`, `on`),
/// an integer (`8_000`), a real number (`1e-4`, `1.e-6`), or else the text itself (`0-2`, `1, 0,
/// 0`). Spellings on which YAML readers disagree, such as `010`, stay text.
Json typed_scalar(std::string_view text);

/// Makes the node the value that the unquoted text stands for.
void assign_typed(Node& node, std::string text);

/// Makes the node this very text.
void assign_text(Node& node, std::string text);

}  // namespace lockstep
