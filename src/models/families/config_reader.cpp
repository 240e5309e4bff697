#include "models/families/config_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep {
namespace {

/// Keeps products of two sizes, and most of three, within 64 bits.
constexpr int64_t kLargestSize = int64_t{1} << 30;

bool is_integer_from(const Json& value, int64_t least) {
  return value.is_number_integer() && value >= least && value <= kLargestSize;
}

}  // namespace

bool ConfigReader::has(std::string_view key) const {
  const Node* node = map_.find(key);
  return node != nullptr && node->kind != Node::Kind::null;
}

const Node* ConfigReader::value_of(std::string_view key) {
  asked_.emplace(key);
  return has(key) ? map_.find(key) : nullptr;
}

Origin ConfigReader::origin_of(std::string_view key) const {
  if (const Node* node = map_.find(key)) return node->origin;
  const std::string& parent = map_.origin.key;
  return {parent.empty() ? std::string(key) : fmt::format("{}.{}", parent, key), map_.origin.place};
}

template <typename Value, typename Check>
std::optional<Value> ConfigReader::read(std::string_view key, std::string_view expected,
                                        const Check& is_valid) {
  const Node* node = value_of(key);
  if (node == nullptr) return std::nullopt;
  const Json value = to_json(*node);
  if (is_valid(value)) return value.get<Value>();
  refuse(key, fmt::format("expected {}, but found {}", expected, value.dump()));
  return std::nullopt;
}

void ConfigReader::refuse(std::string_view key, std::string message) {
  findings_.error("model-config", origin_of(key), std::move(message));
}

void ConfigReader::report_missing(std::string_view key) {
  if (!has(key)) refuse(key, "the model's config needs this key; set it under model.config");
}

std::string ConfigReader::spelling(std::initializer_list<std::string_view> keys) {
  std::optional<std::string_view> found;
  for (const std::string_view key : keys) {
    const Node* node = value_of(key);
    if (node == nullptr) continue;
    if (!found) found = key;
    const Node& first = *map_.find(*found);
    if (to_json(first) == to_json(*node)) continue;
    refuse(key, fmt::format("is {}, but {} ({}) means the same and is {}; make them equal, or set "
                            "one to null",
                            to_json(*node).dump(), *found, to_string(first.origin.place),
                            to_json(first).dump()));
  }
  return std::string(found.value_or(*keys.begin()));
}

int64_t ConfigReader::size(std::string_view key, std::optional<int64_t> fallback) {
  if (!fallback) report_missing(key);
  const auto is_size = [](const Json& value) { return is_integer_from(value, 1); };
  return read<int64_t>(key, "a whole number from 1 to 2^30", is_size)
      .value_or(fallback.value_or(1));
}

int64_t ConfigReader::count(std::string_view key, int64_t fallback) {
  const auto is_count = [](const Json& value) { return is_integer_from(value, 0); };
  return read<int64_t>(key, "a whole number from 0 to 2^30", is_count).value_or(fallback);
}

double ConfigReader::positive(std::string_view key, std::optional<double> fallback) {
  if (!fallback) report_missing(key);
  const auto is_positive = [](const Json& value) { return value.is_number() && value > 0; };
  return read<double>(key, "a number above 0", is_positive).value_or(fallback.value_or(1));
}

double ConfigReader::real(std::string_view key, double fallback) {
  return read<double>(key, "a number", std::mem_fn(&Json::is_number)).value_or(fallback);
}

double ConfigReader::rate(std::string_view key) {
  const auto is_rate = [](const Json& value) {
    return value.is_number() && value >= 0 && value < 1;
  };
  return read<double>(key, "a number from 0 to below 1", is_rate).value_or(0);
}

bool ConfigReader::flag(std::string_view key, bool fallback) {
  return read<bool>(key, "true or false", std::mem_fn(&Json::is_boolean)).value_or(fallback);
}

std::string ConfigReader::choice(std::string_view key, const std::vector<std::string>& allowed) {
  const auto is_allowed = [&](const Json& value) {
    return value.is_string() && std::ranges::count(allowed, value.get<std::string>()) > 0;
  };
  const std::string expected = fmt::format("one of the implemented {}", fmt::join(allowed, ", "));
  return read<std::string>(key, expected, is_allowed).value_or(allowed.front());
}

std::optional<int64_t> ConfigReader::size_or_none(std::string_view key,
                                                  std::optional<int64_t> fallback) {
  if (value_of(key) != nullptr) return size(key);
  return map_.find(key) != nullptr ? std::nullopt : fallback;
}

std::optional<int64_t> ConfigReader::integer(std::string_view key) {
  return read<int64_t>(key, "a whole number", std::mem_fn(&Json::is_number_integer));
}

std::vector<Json> ConfigReader::list(std::string_view key) {
  return read<std::vector<Json>>(key, "a list", std::mem_fn(&Json::is_array))
      .value_or(std::vector<Json>{});
}

ConfigReader& ConfigReader::child(std::string_view key) {
  static const Node kEmpty{.kind = Node::Kind::map};
  const auto [entry, is_new] = children_.try_emplace(std::string(key));
  if (is_new) {
    const bool is_map = read<Json>(key, "a map", std::mem_fn(&Json::is_object)).has_value();
    entry->second = std::make_unique<ConfigReader>(is_map ? *map_.find(key) : kEmpty, findings_);
  }
  return *entry->second;
}

void ConfigReader::expect(std::string_view key, const Json& only, std::string_view advice) {
  const Node* node = value_of(key);
  if (node == nullptr || to_json(*node) == only) return;
  refuse(key, fmt::format("{} is not implemented; {}", to_json(*node).dump(),
                          advice.empty() ? "only " + only.dump() + " is" : std::string(advice)));
}

void ConfigReader::pass_over(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) asked_.emplace(key);
}

void ConfigReader::pass_over_the_rest() {
  for (const Node& entry : map_.children) asked_.emplace(entry.key);
}

void ConfigReader::mark_idle(std::string_view key, std::string reason) {
  asked_.emplace(key);
  idle_reasons_[std::string(key)] = std::move(reason);
}

std::vector<const Node*> ConfigReader::unread() const {
  std::vector<const Node*> entries;
  for (const Node& entry : map_.children) {
    if (!asked_.contains(entry.key) && entry.kind != Node::Kind::null) entries.push_back(&entry);
  }
  return entries;
}

void ConfigReader::report_unread(const Node* written, std::string_view family) const {
  const auto written_entry = [&](const std::string& key) {
    return written != nullptr ? written->find(key) : nullptr;
  };
  for (const auto& [key, reason] : idle_reasons_) {
    if (written_entry(key) == nullptr || !has(key)) continue;
    findings_.warning("no-effect", origin_of(key), "has no effect: " + reason);
  }
  // Any key may be cleared, but one that is nearly a known key is more likely a slip.
  for (const Node& entry : map_.children) {
    const bool is_cleared = entry.kind == Node::Kind::null && written_entry(entry.key) != nullptr;
    if (!is_cleared || asked_.contains(entry.key)) continue;
    const std::string hint = did_you_mean(entry.key, {asked_.begin(), asked_.end()});
    if (!hint.empty()) findings_.warning("no-effect", entry.origin, "has no effect" + hint);
  }
  std::vector<std::string> unused;
  for (const Node* entry : unread()) {
    if (written_entry(entry->key) == nullptr) {
      unused.push_back(entry->key);
      continue;
    }
    findings_.error("unknown-key", entry->origin,
                    fmt::format("this {} model has no such setting{}", family,
                                did_you_mean(entry->key, {asked_.begin(), asked_.end()})));
  }
  if (!unused.empty()) {
    findings_.note("no-effect", origin_of(unused.front()),
                   fmt::format("a {} model has no use for {}, here or in transformers", family,
                               fmt::join(unused, ", ")));
  }
  for (const auto& [key, reader] : children_) reader->report_unread(written_entry(key), family);
}

}  // namespace lockstep
