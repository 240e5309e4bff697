#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep {

/// [begin, end)
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end == begin; }
  bool operator==(const Range&) const = default;
};

inline Range intersection(const Range& one, const Range& other) {
  const int64_t begin = std::max(one.begin, other.begin);
  return {begin, std::max(begin, std::min(one.end, other.end))};
}

inline Range shifted(const Range& range, int64_t distance) {
  return {range.begin + distance, range.end + distance};
}

/// Part `index` of [0, total) cut into `parts`, of which the first ones may be one longer.
inline Range even_part(int64_t total, int64_t parts, int64_t index) {
  const auto start = [&](int64_t part) {
    return (part * (total / parts)) + std::min(part, total % parts);
  };
  return {start(index), start(index + 1)};
}

/// A rectangle of a parameter's logical matrix.
struct Box {
  Range rows;
  Range columns;

  int64_t elements() const { return rows.size() * columns.size(); }
  bool operator==(const Box&) const = default;
};

inline Box intersection(const Box& one, const Box& other) {
  return {intersection(one.rows, other.rows), intersection(one.columns, other.columns)};
}

}  // namespace lockstep
