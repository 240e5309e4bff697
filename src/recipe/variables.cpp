#include "recipe/variables.h"

#include <fmt/format.h>

#include <cstdlib>
#include <optional>
#include <string_view>

#include "recipe/scalar.h"

namespace lockstep {
namespace {

constexpr std::string_view kOpening = "${";
constexpr std::string_view kEscapedOpening = "$${";
constexpr std::string_view kNameLetters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

/// The length of the `${…}` with which the text starts, if it does, and is closed.
std::optional<size_t> reference_length(std::string_view text) {
  if (!text.starts_with(kOpening)) return std::nullopt;
  int depth = 0;
  for (size_t at = 1; at < text.size() && depth <= kMaxNesting; ++at) {
    if (text[at] == '{') ++depth;
    if (text[at] == '}' && --depth == 0) return at + 1;
  }
  return std::nullopt;
}

/// Expands the text of one value. Each function returns nothing once it has reported an error.
class Expander {
 public:
  Expander(std::string_view value, Origin origin, Findings& findings)
      : value_(value), origin_(std::move(origin)), findings_(findings) {}

  std::optional<std::string> expand(std::string_view text) {
    std::string result;
    while (!text.empty()) {
      size_t used = 1;
      if (text.starts_with(kEscapedOpening)) {
        result += kOpening;
        used = kEscapedOpening.size();
      } else if (text.starts_with(kOpening)) {
        used = reference_length(text).value_or(0);
        if (used == 0) return malformed(text);
        const auto value = resolve(text.substr(0, used));
        if (!value) return std::nullopt;
        result += *value;
      } else {
        result += text.front();
      }
      text.remove_prefix(used);
    }
    return result;
  }

 private:
  std::optional<std::string> resolve(std::string_view reference) {
    const std::string_view inside =
        reference.substr(kOpening.size(), reference.size() - kOpening.size() - 1);
    const std::string name(inside.substr(0, inside.find(':')));
    if (name.empty() || name.find_first_not_of(kNameLetters) != std::string::npos) {
      return malformed(reference);
    }
    const bool has_default = name.size() < inside.size();
    const std::string_view fallback = has_default ? inside.substr(name.size() + 1) : "";
    if (const char* value = std::getenv(name.c_str())) {
      const bool is_null_unusual = !has_default || !typed_scalar(fallback).is_null();
      if (*value == 0 && reference == value_ && is_null_unusual) {
        return refuse(name, "is empty; give it a value, which may be null");
      }
      if (std::string_view(value).ends_with('\r')) {
        return refuse(name, "ends in a carriage return; save the file that sets it with LF");
      }
      return value;
    }
    if (has_default) return expand_default(name, fallback);
    findings_.error("unset-variable", origin_,
                    fmt::format("the environment variable {0} is not set; set it, or give a "
                                "default, as in ${{{0}:default}}",
                                name));
    return std::nullopt;
  }

  std::optional<std::string> expand_default(const std::string& name, std::string_view text) {
    if (text.starts_with('-') && !typed_scalar(text).is_number()) {
      findings_.warning("shell-default", origin_,
                        fmt::format("the default is '{}', with its dash; if you meant a shell's "
                                    "':-', write ${{{}:{}}}",
                                    text, name, text.substr(1)));
    }
    return expand(text);
  }

  std::nullopt_t refuse(const std::string& name, std::string_view fault) {
    findings_.error("bad-variable", origin_,
                    fmt::format("the environment variable {} {}", name, fault));
    return std::nullopt;
  }

  std::nullopt_t malformed(std::string_view text) {
    findings_.error("bad-variable", origin_,
                    fmt::format("'{}' is neither ${{NAME}} nor ${{NAME:default}}; write $${{ for "
                                "a literal ${{",
                                text));
    return std::nullopt;
  }

  std::string_view value_;
  Origin origin_;
  Findings& findings_;
};

}  // namespace

void expand_variables(Node& node, Findings& findings) {
  for (Node& child : node.children) expand_variables(child, findings);
  if (!node.scalar.is_string()) return;
  auto text = node.scalar.get<std::string>();
  if (text.starts_with("~/")) text.replace(0, 1, "${HOME}");
  const auto expanded = Expander(text, node.origin, findings).expand(text);
  if (!expanded || reference_length(text) == text.size()) {
    assign_typed(node, expanded.value_or("null"));
  } else {
    assign_text(node, *expanded);
  }
}

std::string escape_variables(std::string text) {
  size_t at = 0;
  while ((at = text.find(kOpening, at)) != std::string::npos) {
    text.replace(at, kOpening.size(), kEscapedOpening);
    at += kEscapedOpening.size();
  }
  return text;
}

}  // namespace lockstep
