#include "recipe/values.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/text.h"
#include "recipe/scalar.h"

namespace lockstep {
namespace {

/// Above this, a real number no longer tells neighbouring integers apart.
constexpr double kLargestExactInteger = 0x1p53;
constexpr size_t kLongestQuotation = 80;

template <typename T>
Json as_json(const T& value) {
  return value;
}

std::string describe(const Node& node) {
  if (node.kind == Node::Kind::scalar) {
    return node.scalar.is_string() ? fmt::format("the text '{}'", spelling(node)) : spelling(node);
  }
  std::string shown = to_json(node).dump(-1, ' ', true, Json::error_handler_t::replace);
  if (shown.size() > kLongestQuotation) shown.replace(kLongestQuotation, shown.size(), "...");
  return shown;
}

std::string mismatch(const Node& node, std::string_view description) {
  return fmt::format("expected {}, but found {}", description, describe(node));
}

[[noreturn]] void refuse_as_number(const Node& node, std::string_view description) {
  const bool is_quoted = node.scalar.is_string() && typed_scalar(spelling(node)).is_number();
  throw BadValue("wrong-type", node,
                 mismatch(node, description) + (is_quoted ? "; remove the quotes" : ""));
}

[[noreturn]] void refuse_range(const Node& node, std::string_view description) {
  throw BadValue("out-of-range", node, mismatch(node, description));
}

std::string describe(const Interval& interval) {
  if (interval.least == kAnyNumber.least) return "a number";
  std::string lower = fmt::format("a number {} {}", interval.includes_least ? "≥" : ">",  //
                                  interval.least);
  if (interval.most == kAnyNumber.most) return lower;
  return fmt::format("{} and {} {}", lower, interval.includes_most ? "≤" : "<", interval.most);
}

bool contains(const Interval& interval, double value) {
  return (interval.includes_least ? value >= interval.least : value > interval.least) &&
         (interval.includes_most ? value <= interval.most : value < interval.most);
}

bool is_whole(const Json& value) {
  if (!value.is_number_float()) return value.is_number();
  const auto number = value.get<double>();
  return number == std::floor(number);
}

}  // namespace

BadValue::BadValue(std::string code, const Node& node, const std::string& message)
    : InputError("{}: {}: {}", to_string(node.origin.place), node.origin.key, message),
      finding_{Severity::error, std::move(code), node.origin, message} {}

void refuse_type(const Node& node, std::string_view description) {
  throw BadValue("wrong-type", node, mismatch(node, description));
}

std::vector<std::string> names_in(std::string_view section, const std::vector<std::string>& keys) {
  const std::string prefix = join_keys(section, "");
  std::vector<std::string> names;
  for (const std::string& key : keys) {
    if (!key.starts_with(prefix)) continue;
    std::string name = key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size());
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

std::string unknown_key_message(std::string_view name, const std::vector<std::string>& known) {
  const std::string hint = did_you_mean(name, known);
  if (!hint.empty()) return "is not a known key" + hint;
  return fmt::format("is not a known key; the keys here are {}", fmt::join(known, ", "));
}

void refuse_unknown_keys(const Node& map, const std::vector<std::string>& known) {
  for (const Node& entry : map.children) {
    if (std::ranges::find(known, entry.key) == known.end()) {
      throw BadValue("unknown-key", entry, unknown_key_message(entry.key, known));
    }
  }
}

ValueType<bool> flag() {
  const std::string description = "true or false";
  const auto read = [=](const Node& node) {
    if (!node.scalar.is_boolean()) refuse_type(node, description);
    return node.scalar.get<bool>();
  };
  return {description, read, as_json<bool>};
}

ValueType<int64_t> whole(int64_t least, int64_t most) {
  const std::string description = most == std::numeric_limits<int64_t>::max()
                                      ? fmt::format("a whole number ≥ {}", least)
                                      : fmt::format("a whole number from {} to {}", least, most);
  const auto read = [=](const Node& node) {
    if (!is_whole(node.scalar)) refuse_as_number(node, description);
    if (node.scalar.is_number_float() &&
        std::abs(node.scalar.get<double>()) > kLargestExactInteger) {
      refuse_range(node, description + " that fits in 64 bits, in digits");
    }
    const auto value = node.scalar.get<int64_t>();
    if (value < least || value > most) refuse_range(node, description);
    return value;
  };
  return {description, read, as_json<int64_t>};
}

ValueType<double> real(Interval interval) {
  const std::string description = describe(interval);
  const auto read = [=](const Node& node) {
    if (!node.scalar.is_number()) refuse_as_number(node, description);
    const auto value = node.scalar.get<double>();
    if (!contains(interval, value)) refuse_range(node, description);
    return value;
  };
  return {description, read, as_json<double>};
}

ValueType<std::string> text(const std::string& description) {
  const auto read = [=](const Node& node) {
    if (node.kind != Node::Kind::scalar || spelling(node).empty()) refuse_type(node, description);
    return spelling(node);
  };
  return {description, read, as_json<std::string>};
}

ValueType<std::string> one_of(const std::vector<std::string>& names) {
  const std::string description =
      fmt::format("{}{}", names.size() > 1 ? "one of " : "", fmt::join(names, ", "));
  const auto read = [=](const Node& node) {
    std::string name = text(description).read(node);
    if (std::ranges::find(names, name) == names.end()) {
      throw BadValue("unknown-value", node,
                     mismatch(node, description) + did_you_mean(name, names));
    }
    return name;
  };
  return {description, read, as_json<std::string>};
}

std::vector<Node> items_of(const Node& node) {
  return node.kind == Node::Kind::list ? node.children : std::vector<Node>{node};
}

std::string spelling(const Node& node) {
  if (node.scalar.is_string()) return node.scalar.get<std::string>();
  return node.written.empty() ? node.scalar.dump() : node.written;
}

std::vector<Node> split_at_commas(const Node& node) {
  const std::string whole_text = spelling(node);
  std::vector<Node> parts;
  for (size_t start = 0; start <= whole_text.size();) {
    const size_t end = std::min(whole_text.find(',', start), whole_text.size());
    std::string part = whole_text.substr(start, end - start);
    part.erase(0, part.find_first_not_of(' '));
    part.erase(part.find_last_not_of(' ') + 1);
    assign_typed(parts.emplace_back(Node{.origin = node.origin}), std::move(part));
    start = end + 1;
  }
  return parts;
}

}  // namespace lockstep
