#include "mlperf/python_json.h"

#include <cctype>
#include <cmath>
#include <cstdlib>
#include <map>
#include <string>

#include "base/error.h"

namespace lockstep::mlperf {
namespace {

/// Strict JSON in UTF-8. A number that it cannot hold is written as 0, and kept by its ordinal.
struct StrictJson {
  std::string text;
  std::map<int, double> not_finite;
};

/// The code of the `\uXXXX` that starts the text, else 0.
int escaped_code(std::string_view text) {
  if (!text.starts_with("\\u") || text.size() < 6) return 0;
  const std::string digits(text.substr(2, 4));
  if (digits.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) return 0;
  return std::stoi(digits, nullptr, 16);
}

void append_latin1(char byte, std::string& utf8) {
  const auto code = static_cast<unsigned char>(byte);
  if (code >= 0x80) utf8 += static_cast<char>(0xc0 | (code >> 6));
  utf8 += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
}

/// Copies the string that starts the text. Returns its length there.
size_t copy_string(std::string_view text, std::string& utf8) {
  size_t at = 0;
  do {
    const int surrogate = escaped_code(text.substr(at)) >> 10;
    if (surrogate == 0x36 && escaped_code(text.substr(at + 6)) >> 10 == 0x37) {
      utf8 += text.substr(at, 12);
      at += 12;
    } else if (surrogate == 0x36 || surrogate == 0x37) {
      utf8 += "\\ufffd";
      at += 6;
    } else {
      if (text[at] == '\\' && at + 1 < text.size()) utf8 += text[at++];
      append_latin1(text[at++], utf8);
    }
  } while (at < text.size() && text[at] != '"');
  if (at < text.size()) utf8 += text[at++];
  return at;
}

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("+-.").find(letter) != std::string_view::npos;
}

StrictJson made_strict(std::string_view text) {
  StrictJson strict;
  int numbers = 0;
  int depth = 0;
  while (!text.empty()) {
    size_t length = 0;
    while (length < text.size() && is_in_word(text[length])) ++length;
    if (length > 0) {
      const std::string word(text.substr(0, length));
      const bool is_named = word == "NaN" || word == "Infinity" || word == "-Infinity";
      const bool is_decimal = word.find_first_not_of("0123456789+-.eE") == std::string::npos;
      char* end = nullptr;
      const double number = std::strtod(word.c_str(), &end);
      const bool is_replaced = (is_named || is_decimal) && *end == '\0' && !std::isfinite(number);
      if (is_replaced) strict.not_finite[numbers] = number;
      if (is_named || is_decimal) ++numbers;
      strict.text += is_replaced ? "0" : word;
    } else if (text[0] == '"') {
      length = copy_string(text, strict.text);
    } else {
      if (text[0] == '[' || text[0] == '{') ++depth;
      if (text[0] == ']' || text[0] == '}') --depth;
      if (depth > kMaxNesting) throw InputError("it nests deeper than {} levels", kMaxNesting);
      // The library would take a NUL for the end of the text.
      if (text[0] == '\0') throw InputError("it holds a NUL byte");
      append_latin1(text[length++], strict.text);
    }
    text.remove_prefix(length);
  }
  return strict;
}

}  // namespace

Json parse_python_json(std::string_view latin1) {
  const StrictJson strict = made_strict(latin1);
  int numbers = 0;
  const auto restore = [&](int /*depth*/, Json::parse_event_t event, Json& value) {
    if (event != Json::parse_event_t::value || !value.is_number()) return true;
    const auto found = strict.not_finite.find(numbers++);
    if (found != strict.not_finite.end()) value = found->second;
    return true;
  };
  try {
    return strict.not_finite.empty() ? Json::parse(strict.text) : Json::parse(strict.text, restore);
  } catch (const Json::exception& failure) {
    const std::string_view message = failure.what();
    const std::string_view cause = message.substr(message.find(": ") + 2);
    throw InputError("it is not JSON: {}", cause.substr(0, cause.find("; last read")));
  }
}

}  // namespace lockstep::mlperf
