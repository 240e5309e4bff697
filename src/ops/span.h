#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention.h"

namespace lockstep::ops {

struct Span {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

/// The shortest run of keys that holds all that these queries see.
inline Span keys_seen(const KeyRanges& mask, Span queries) {
  int64_t begin = INT64_MAX;
  int64_t end = 0;
  for (int64_t query = queries.first; query < queries.end(); ++query) {
    if (mask.begin[query] >= mask.end[query]) continue;
    begin = std::min<int64_t>(begin, mask.begin[query]);
    end = std::max<int64_t>(end, mask.end[query]);
  }
  return begin < end ? Span{begin, end - begin} : Span{};
}

}  // namespace lockstep::ops
