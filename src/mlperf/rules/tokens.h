#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "recipe/node.h"

namespace lockstep::mlperf {

struct Token {
  enum class Kind : uint8_t { word, symbol, literal, end };

  Kind kind = Kind::end;
  std::string text;  ///< A line break outside brackets is the symbol ";".
  Json value;        ///< Of a literal: a number or a string.
};

/// Python's tokens, and then one of kind `end`. Throws InputError for any that no rule needs.
std::vector<Token> split_into_tokens(std::string_view source);

}  // namespace lockstep::mlperf
