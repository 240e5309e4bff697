#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

/// One setting that a rehearsal replaces.
struct Replacement {
  std::string what;
  std::string from;
  std::string to;

  bool operator==(const Replacement&) const = default;
};

class Replacements {
 public:
  /// Sets the value, and lists that once if it is a change.
  template <typename Value>
  void set(std::string what, Value& value, const std::type_identity_t<Value>& replacement) {
    add({std::move(what), fmt::format("{}", value), fmt::format("{}", replacement)});
    value = replacement;
  }

  void cap(std::string what, int64_t& size, int64_t most) {
    set(std::move(what), size, std::min(size, most));
  }

  void add(Replacement replacement) {
    if (replacement.from == replacement.to || std::ranges::count(all_, replacement) > 0) return;
    all_.push_back(std::move(replacement));
  }

  const std::vector<Replacement>& all() const { return all_; }

 private:
  std::vector<Replacement> all_;
};

/// Whether a rehearsal keeps the true degrees, layers and experts.
enum class Scale : uint8_t { small, full };

}  // namespace lockstep
