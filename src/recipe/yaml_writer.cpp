#include "recipe/yaml_writer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json_text.h"
#include "recipe/scalar.h"
#include "recipe/variables.h"

namespace lockstep {
namespace {

constexpr size_t kLongestInlineList = 72;

bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '/';
}

bool needs_no_quotes(char letter) {
  return is_letter(letter) || std::string_view("0123456789_.-").find(letter) != std::string::npos;
}

std::string yaml_text(const std::string& text) {
  if (typed_scalar(text).is_string() && is_letter(text.front()) &&
      std::ranges::all_of(text, needs_no_quotes)) {
    return text;
  }
  return json_text(Json(text));
}

/// PyYAML takes `1e-08` for text, and `1.0e-08` for a number.
std::string yaml_real(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

void write_block(const Json& map, const std::string& indent, std::string& document) {
  for (const auto& [key, value] : map.items()) {
    document += fmt::format("{}{}:", indent, yaml_text(key));
    const std::string line = yaml_line(value);
    if (value.is_object() && !value.empty()) {
      document += '\n';
      write_block(value, indent + "  ", document);
    } else if (value.is_array() && line.size() > kLongestInlineList) {
      document += '\n';
      for (const Json& item : value) document += fmt::format("{}  - {}\n", indent, yaml_line(item));
    } else {
      document += fmt::format(" {}\n", line);
    }
  }
}

}  // namespace

std::string yaml_line(const Json& value) {
  if (value.is_string()) return yaml_text(escape_variables(value.get<std::string>()));
  if (value.is_number_float()) return yaml_real(value.get<double>());
  if (value.is_primitive()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& [key, item] : value.items()) {
    parts.push_back((value.is_object() ? yaml_text(key) + ": " : "") + yaml_line(item));
  }
  return value.is_object() ? fmt::format("{{{}}}", fmt::join(parts, ", "))
                           : fmt::format("[{}]", fmt::join(parts, ", "));
}

std::string yaml_document(const Json& map) {
  std::string document;
  write_block(map, "", document);
  return document;
}

}  // namespace lockstep
