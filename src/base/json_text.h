#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

// The JSON library has no limits of its own, so text passes through here before it is parsed.

namespace lockstep {

/// No tree that is read from a file nests deeper: copying one recurses.
constexpr int kMaxNesting = 64;

/// The most in an object that keeps its keys' order, for which parsing takes quadratic time.
constexpr size_t kMostOrderedKeys = 10'000;

/// Several times the largest published tokenizer or index of weights.
constexpr size_t kMostJsonBytes = size_t{256} << 20;

/// Throws InputError, without a place, if the text nests deeper than kMaxNesting or an object has
/// more than `most_keys`. It need not be valid JSON.
void check_json_limits(std::string_view text, size_t most_keys = SIZE_MAX);

/// The file as UTF-8, once it is known to be within the limits of size and nesting.
std::string read_json_text(const Path& path, size_t most_bytes = kMostJsonBytes);

/// The value as text, on one line unless `indent` is given. Paths and users' text need not be
/// UTF-8, and a byte that is not becomes U+FFFD where `dump` would throw.
template <typename AnyJson>
std::string json_text(const AnyJson& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, AnyJson::error_handler_t::replace);
}

}  // namespace lockstep
