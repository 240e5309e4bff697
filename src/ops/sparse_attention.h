#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/attention.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// A range of keys for each query, of which it sees all or only some blocks.
struct KeySet {
  std::shared_ptr<const KeyRanges> ranges;
  int64_t first_key = 0;  ///< The key that the ranges call 0.
  /// int64 [queries, kv heads, any]: distinct blocks, counted from the start of the query's range.
  /// A negative one stands for none. Undefined: the whole range.
  at::Tensor blocks;
  int64_t block_size = 1;
};

struct SparseAttentionOptions {
  std::vector<KeySet> sets;  ///< One softmax covers them all.
  double scale = 1;
  /// As in dense attention, with a stream of draws for each set.
  Dropout dropout;
  int64_t first_head = 0;
};

/// Softmax attention over the listed keys alone, with the shapes of attention(). `sinks`, if given,
/// is fp32 [heads]: a further logit for each head, whose share is dropped.
at::Tensor sparse_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const Weight* sinks, const SparseAttentionOptions& options,
                            Backend backend = Backend::tuned);

}  // namespace lockstep::ops
