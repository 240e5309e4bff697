#include "mlperf/rules/tokens.h"

#include <cctype>

#include "base/error.h"
#include "recipe/scalar.h"

namespace lockstep::mlperf {
namespace {

bool is_digit_at(std::string_view text, size_t at) {
  return at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0;
}

bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

Token number_token(std::string_view source) {
  size_t length = 1;
  for (; length < source.size(); ++length) {
    const char letter = source[length];
    const bool signs_exponent =
        (letter == '+' || letter == '-') && std::tolower(source[length - 1]) == 'e';
    if (!is_name_letter(letter) && letter != '.' && !signs_exponent) break;
  }
  const std::string text(source.substr(0, length));
  const Json value = typed_scalar(text);
  if (!value.is_number()) throw InputError("'{}' is not a decimal number", text);
  return {Token::Kind::literal, text, value};
}

Token string_token(std::string_view source) {
  const size_t end = source.find_first_of(std::string{source[0], '\\', '\n'}, 1);
  if (end == std::string_view::npos || source[end] != source[0]) {
    throw InputError("a string has a backslash, or does not end on its line");
  }
  return {Token::Kind::literal, std::string(source.substr(0, end + 1)), source.substr(1, end - 1)};
}

Token first_token(std::string_view source) {
  if (is_digit_at(source, source.starts_with('.') ? 1 : 0)) return number_token(source);
  if (source[0] == '\'' || source[0] == '"') return string_token(source);
  size_t length = 0;
  while (length < source.size() && is_name_letter(source[length])) ++length;
  if (length > 0) return {Token::Kind::word, std::string(source.substr(0, length))};
  for (const char* symbol : {"==", "!=", "<=", ">=", "**", "//"}) {
    if (source.starts_with(symbol)) return {Token::Kind::symbol, symbol};
  }
  if (std::string_view("()[]{},:;.=<>|&+-*/%").find(source[0]) == std::string_view::npos) {
    throw InputError("the character {:?} is not known", source[0]);
  }
  return {Token::Kind::symbol, std::string(1, source[0])};
}

}  // namespace

std::vector<Token> split_into_tokens(std::string_view source) {
  std::vector<Token> tokens;
  int open_brackets = 0;
  while (!source.empty()) {
    size_t length = 1;
    if (source[0] == '#') {
      length = source.substr(0, source.find('\n')).size();
    } else if (source[0] == '\n' && open_brackets == 0) {
      tokens.push_back({Token::Kind::symbol, ";"});
    } else if (std::isspace(static_cast<unsigned char>(source[0])) == 0) {
      const std::string& text = tokens.emplace_back(first_token(source)).text;
      if (text == "(" || text == "[" || text == "{") ++open_brackets;
      if (text == ")" || text == "]" || text == "}") --open_brackets;
      length = text.size();
    }
    source.remove_prefix(length);
  }
  tokens.emplace_back();
  return tokens;
}

}  // namespace lockstep::mlperf
