#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// "; did you mean 'x'?" for the nearest candidate, or nothing when none is near.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

/// Whether the shell-style pattern (`*`, `?`, `[…]`) matches the whole name.
bool matches_glob(const std::string& pattern, const std::string& name);

/// With ASCII's capitals made small, in any locale.
std::string lower_case(std::string text);

/// Without the spaces, tabs and line ends at either end.
std::string_view without_blanks(std::string_view text);

/// The number that all of the text spells, in any locale. Nothing if `Number` cannot hold it.
template <typename Number>
std::optional<Number> number_spelt(std::string_view text) {
  Number number{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// 1234567 as "1,234,567", in any locale.
std::string with_commas(int64_t number);

/// Three digits and a decimal unit, as in "1.07 TB" or "512 B".
std::string with_unit(double amount, std::string_view unit);
std::string as_size(int64_t bytes);

/// "1 rank" or "1,024 ranks". `several` is the plural, if an s does not make it.
std::string counted(int64_t count, std::string_view one, std::string_view several = {});

}  // namespace lockstep
