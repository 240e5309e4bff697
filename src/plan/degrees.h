#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

constexpr int64_t divide_up(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }
constexpr int64_t round_up(int64_t size, int64_t multiple) {
  return divide_up(size, multiple) * multiple;
}

/// In ascending order.
inline std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> found;
  for (int64_t candidate = 1; candidate <= number; ++candidate) {
    if (number % candidate == 0) found.push_back(candidate);
  }
  return found;
}

}  // namespace lockstep
