#include "recipe/scalar.h"

#include <algorithm>
#include <optional>

#include "base/text.h"

namespace lockstep {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, text) != words.end();
}

std::optional<Json> number_from(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.empty() || (!is_digit(text.front()) && text.front() != '.')) return std::nullopt;

  std::string digits(text);
  std::erase(digits, '_');
  const bool may_be_octal =
      digits.size() > 1 && digits.front() == '0' && std::ranges::all_of(digits, is_digit);
  if (may_be_octal) return std::nullopt;

  if (negative) digits.insert(0, "-");
  if (const auto integer = number_spelt<int64_t>(digits)) return Json(*integer);
  if (const auto real = number_spelt<double>(digits)) return Json(*real);
  return std::nullopt;
}

}  // namespace

Json typed_scalar(std::string_view text) {
  if (is_one_of(text, {"", "~", "null", "Null", "NULL"})) return nullptr;
  if (is_one_of(text, {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) return true;
  if (is_one_of(text, {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) {
    return false;
  }
  return number_from(text).value_or(Json(text));
}

void assign_typed(Node& node, std::string text) {
  node.scalar = typed_scalar(text);
  node.kind = node.scalar.is_null() ? Node::Kind::null : Node::Kind::scalar;
  node.written = std::move(text);
}

void assign_text(Node& node, std::string text) {
  node.kind = Node::Kind::scalar;
  node.scalar = text;
  node.written = std::move(text);
}

}  // namespace lockstep
