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

/// How many logits one head has under this mask.
inline int64_t pairs_seen(const KeyRanges& mask) {
  int64_t pairs = 0;
  for (size_t query = 0; query < mask.begin.size(); ++query) {
    pairs += std::max(0, mask.end[query] - mask.begin[query]);
  }
  return pairs;
}

}  // namespace lockstep::ops
