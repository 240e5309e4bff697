#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/finding.h"
#include "recipe/node.h"

// The types that a setting can have.

namespace lockstep {

/// A value that its setting cannot take. Whoever reads settings catches it and keeps the finding.
class BadValue : public InputError {
 public:
  BadValue(std::string code, const Node& node, const std::string& message);

  const Finding& finding() const { return finding_; }

 private:
  Finding finding_;
};

/// Throws a BadValue: "expected `description`, but found …".
[[noreturn]] void refuse_type(const Node& node, std::string_view description);

/// Throws a BadValue if the map has a key outside `known`.
void refuse_unknown_keys(const Node& map, const std::vector<std::string>& known);

/// The names directly inside a section, given every dotted key. The top level is "".
std::vector<std::string> names_in(std::string_view section, const std::vector<std::string>& keys);

/// "is not a known key", with the nearest known key, or else all of them.
std::string unknown_key_message(std::string_view name, const std::vector<std::string>& known);

template <typename T>
struct ValueType {
  std::string description;             ///< Completes "expected …".
  std::function<T(const Node&)> read;  ///< Throws BadValue.
  std::function<Json(const T&)> write;
};

/// The node's value, unless there is no node or the value is bad. A bad one is reported.
template <typename T>
std::optional<T> read_or_report(const Node* node, const ValueType<T>& type, Findings& findings) {
  if (node == nullptr) return std::nullopt;
  try {
    return type.read(*node);
  } catch (const BadValue& bad) {
    findings.add(bad.finding());
    return std::nullopt;
  }
}

/// The real numbers that a setting allows.
struct Interval {
  double least = 0;
  double most = std::numeric_limits<double>::max();
  bool includes_least = true;
  bool includes_most = true;
};
constexpr Interval kNotNegative{};
constexpr Interval kPositive{.includes_least = false};
constexpr Interval kZeroToOne{.most = 1};
constexpr Interval kBelowOne{.most = 1, .includes_most = false};
constexpr Interval kAnyNumber{.least = std::numeric_limits<double>::lowest()};

ValueType<bool> flag();
/// Takes `1e6` too: any number that is exactly whole.
ValueType<int64_t> whole(int64_t least, int64_t most = std::numeric_limits<int64_t>::max());
ValueType<double> real(Interval interval);
/// Any scalar but an empty one, as it was written.
ValueType<std::string> text(const std::string& description = "text");
ValueType<std::string> one_of(const std::vector<std::string>& names);

/// An enumeration whose members, in order, have these names.
template <typename Enum>
ValueType<Enum> choice(const std::vector<std::string>& names) {
  const auto name = one_of(names);
  return {name.description,
          [=](const Node& node) {
            return static_cast<Enum>(std::ranges::find(names, name.read(node)) - names.begin());
          },
          [=](Enum value) { return Json(names.at(static_cast<size_t>(value))); }};
}

template <typename T>
ValueType<std::optional<T>> optional(const ValueType<T>& type) {
  return {type.description, type.read,
          [=](const std::optional<T>& value) { return value ? type.write(*value) : Json(); }};
}

template <typename T>
ValueType<std::vector<T>> list_of(const ValueType<T>& item) {
  const std::string description = "a list, each item " + item.description;
  return {description,
          [=](const Node& node) {
            if (node.kind != Node::Kind::list) refuse_type(node, description);
            std::vector<T> values;
            values.reserve(node.children.size());
            for (const Node& child : node.children) values.push_back(item.read(child));
            return values;
          },
          [=](const std::vector<T>& values) {
            Json list = Json::array();
            for (const T& value : values) list.push_back(item.write(value));
            return list;
          }};
}

template <size_t Count>
ValueType<std::array<double, Count>> reals(Interval interval) {
  const auto item = real(interval);
  const auto description = fmt::format("a list of {}, each {}", Count, item.description);
  return {description,
          [=](const Node& node) {
            if (node.kind != Node::Kind::list || node.children.size() != Count) {
              refuse_type(node, description);
            }
            std::array<double, Count> values{};
            std::ranges::transform(node.children, values.begin(), item.read);
            return values;
          },
          [](const std::array<double, Count>& values) { return Json(values); }};
}

/// A list's items; anything else is a list of one.
std::vector<Node> items_of(const Node& node);

/// A scalar's spelling in its file.
std::string spelling(const Node& node);

/// The comma-separated parts of a scalar, without surrounding spaces, each as an unquoted value.
std::vector<Node> split_at_commas(const Node& node);

}  // namespace lockstep
