#include "formats/pickle.h"

#include <array>
#include <bit>
#include <unordered_set>

#include "base/error.h"

namespace lockstep {
namespace {

/// Callable, arguments and state.
constexpr size_t kRecordParts = 3;

std::string_view describe_kind(PickleNode::Kind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"None", "a flag", "an integer", "a real number", "a text", "bytes", "a list", "a dict",
       "a class", "an object", "a storage"});
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace

const PickleNode& PickleValue::node_of(Kind wanted) const {
  if (kind() == wanted) return node();
  throw InputError("its pickle has {} where {} belongs", describe_kind(kind()),
                   describe_kind(wanted));
}

int64_t PickleValue::integer() const { return node_of(Kind::integer).number; }

std::string_view PickleValue::text() const { return node_of(Kind::text).text; }

std::vector<PickleValue> PickleValue::items() const {
  const PickleValue list(nodes_, kind() == Kind::reference ? node().items.front() : index_);
  std::vector<PickleValue> values;
  for (const uint32_t index : list.node_of(Kind::list).items) values.emplace_back(nodes_, index);
  return values;
}

PickleValue PickleValue::item(size_t index) const {
  const std::vector<PickleValue> all = items();
  if (index < all.size()) return all[index];
  throw InputError("its pickle has {} items where {} belong", all.size(), index + 1);
}

std::vector<int64_t> PickleValue::sizes() const {
  constexpr size_t kMostAxes = 64;
  const PickleValue list = name() == "torch.Size" ? arguments().item(0) : *this;
  std::vector<int64_t> numbers;
  for (const PickleValue& size : list.items()) {
    numbers.push_back(size.integer());
    if (numbers.back() < 0 || numbers.size() > kMostAxes) {
      throw InputError("its pickle has a shape with a negative size, or over {} axes", kMostAxes);
    }
  }
  return numbers;
}

std::string PickleValue::name() const {
  const PickleNode& global = kind() == Kind::record ? nodes_[node().items[0]] : node();
  if (global.kind != Kind::global) return "";
  return fmt::format("{}.{}", nodes_[global.items[0]].text, nodes_[global.items[1]].text);
}

PickleValue PickleValue::arguments() const { return {nodes_, node_of(Kind::record).items[1]}; }

PickleValue PickleValue::state() const { return {nodes_, node_of(Kind::record).items[2]}; }

std::vector<std::pair<PickleValue, PickleValue>> PickleValue::pairs() const {
  std::span<const uint32_t> in_turn;
  if (kind() != Kind::record) {
    in_turn = node_of(Kind::dict).items;
  } else if (name().starts_with("collections.")) {
    in_turn = std::span(node().items).subspan(kRecordParts);
  } else if (state().kind() != Kind::none) {
    in_turn = state().node_of(Kind::dict).items;
  }
  std::vector<std::pair<PickleValue, PickleValue>> found;
  for (size_t key = 0; key + 1 < in_turn.size(); key += 2) {
    found.emplace_back(PickleValue(nodes_, in_turn[key]), PickleValue(nodes_, in_turn[key + 1]));
  }
  return found;
}

std::vector<std::pair<std::string_view, PickleValue>> PickleValue::entries() const {
  std::vector<std::pair<std::string_view, PickleValue>> found;
  for (const auto& [key, value] : pairs()) found.emplace_back(key.text(), value);
  return found;
}

std::optional<PickleValue> PickleValue::find(std::string_view key) const {
  for (const auto& [known, value] : pairs()) {
    if (known.kind() == Kind::text && known.text() == key) return value;
  }
  return std::nullopt;
}

PickleValue PickleValue::at(std::string_view key) const {
  if (const std::optional<PickleValue> value = find(key)) return *value;
  throw InputError("its pickle lacks the entry '{}'", key);
}

std::vector<PickleValue> PickleValue::reachable() const {
  std::vector<PickleValue> values{*this};
  std::unordered_set<uint32_t> seen{index_};
  for (size_t next = 0; next < values.size(); ++next) {
    for (const uint32_t index : values[next].node().items) {
      if (seen.insert(index).second) values.emplace_back(nodes_, index);
    }
  }
  return values;
}

nlohmann::ordered_json PickleValue::scalar() const {
  constexpr size_t kLongestText = 1000;
  switch (kind()) {
    case Kind::flag: return node().number != 0;
    case Kind::integer: return node().number;
    case Kind::real: return std::bit_cast<double>(node().number);
    case Kind::text: return std::string(node().text.substr(0, kLongestText));
    default: return nullptr;
  }
}

nlohmann::ordered_json PickleValue::plain() const {
  constexpr size_t kLongestList = 10'000;
  if (kind() != Kind::list || node().items.size() > kLongestList) return scalar();
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const PickleValue& value : items()) list.push_back(value.scalar());
  return list;
}

}  // namespace lockstep
