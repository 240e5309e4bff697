#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "ops/span.h"
#include "ops/upload.h"

namespace lockstep::ops::reference {

/// Some consecutive queries against the run of keys that holds their ranges.
struct RangeOffsets {
  RangeOffsets(const KeyRanges& ranges, Span queries, c10::Device device)
      : keys(keys_seen(ranges, queries)) {
    const auto column = [&](const std::vector<int32_t>& bounds) {
      const at::ArrayRef<int32_t> part(&bounds[queries.first], queries.count);
      return upload(at::tensor(part, at::kInt), device).to(at::kLong).unsqueeze(1);
    };
    const at::Tensor begin = column(ranges.begin);
    lengths = (column(ranges.end) - begin).clamp_min_(0);
    offsets = at::arange(keys.first, keys.end(), begin.options()) - begin;
    is_outside = (offsets < 0) | (offsets >= lengths);
  }

  /// Each key's block in each query's range, or else `outside`.
  at::Tensor blocks(int64_t block_size, int64_t outside) const {
    return offsets.floor_divide(block_size).masked_fill_(is_outside, outside);
  }

  Span keys;
  at::Tensor lengths;     ///< int64 [queries, 1]
  at::Tensor offsets;     ///< int64 [queries, keys]: from the start of the query's range
  at::Tensor is_outside;  ///< bool [queries, keys]
};

}  // namespace lockstep::ops::reference
