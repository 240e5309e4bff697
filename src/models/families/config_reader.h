#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep {

/// Reads one map of a model's config, and remembers which keys were asked for. A bad or missing
/// value becomes a finding and a harmless stand-in, so that one pass finds every problem.
/// Null counts as absent unless a method says otherwise.
class ConfigReader {
 public:
  ConfigReader(const Node& map, Findings& findings) : map_(map), findings_(findings) {}

  bool has(std::string_view key) const;
  /// The one of these equivalent keys that is present, else the first. They may not disagree.
  std::string spelling(std::initializer_list<std::string_view> keys);

  /// At least 1. Without a fallback the key is required.
  int64_t size(std::string_view key, std::optional<int64_t> fallback = std::nullopt);
  /// At least 0.
  int64_t count(std::string_view key, int64_t fallback);
  /// Above 0. Without a fallback the key is required.
  double positive(std::string_view key, std::optional<double> fallback = std::nullopt);
  double real(std::string_view key, double fallback);
  /// In [0, 1), and 0 if absent.
  double rate(std::string_view key);
  bool flag(std::string_view key, bool fallback);
  /// One of `allowed`; the first if absent.
  std::string choice(std::string_view key, const std::vector<std::string>& allowed);
  /// Here an explicit null means none, and does not give the fallback.
  std::optional<int64_t> size_or_none(std::string_view key, std::optional<int64_t> fallback);
  std::optional<int64_t> integer(std::string_view key);
  /// Empty if absent.
  std::vector<Json> list(std::string_view key);
  /// The reader of a nested map, which is empty if absent.
  ConfigReader& child(std::string_view key);

  /// Refuses any other value, as a feature that is not implemented.
  void expect(std::string_view key, const Json& only, std::string_view advice = {});
  /// Marks keys that describe the model without changing how it trains.
  void pass_over(std::initializer_list<std::string_view> keys);
  /// Likewise for all the keys of a map that describes something which is not trained.
  void pass_over_the_rest();
  /// Marks a key that does nothing here, which is reported if the recipe sets it.
  void mark_idle(std::string_view key, std::string reason);
  void refuse(std::string_view key, std::string message);

  /// The keys of this map that nobody asked for.
  std::vector<const Node*> unread() const;
  /// Reports the keys that nobody asked for. One that is in `written`, the recipe's own part of
  /// this map, is an error.
  void report_unread(const Node* written, std::string_view family) const;

 private:
  const Node* value_of(std::string_view key);
  template <typename Value, typename Check>
  std::optional<Value> read(std::string_view key, std::string_view expected, const Check& is_valid);
  void report_missing(std::string_view key);
  Origin origin_of(std::string_view key) const;

  const Node& map_;
  Findings& findings_;
  std::set<std::string, std::less<>> asked_;
  std::map<std::string, std::string> idle_reasons_;
  std::map<std::string, std::unique_ptr<ConfigReader>, std::less<>> children_;
};

}  // namespace lockstep
