#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/backend.h"
#include "ops/dropout.h"

namespace lockstep::ops {

/// Query i sees keys [begin[i], end[i]). This one form describes causal masks, windows, packed
/// documents, batches laid end to end, and a part of the queries against all keys. A query with an
/// empty range (padding) gives zeros. It lives on the host.
struct KeyRanges {
  std::vector<int32_t> begin;
  std::vector<int32_t> end;
};

struct AttentionOptions {
  std::shared_ptr<const KeyRanges> mask;
  double scale = 1;
  /// On the probabilities. A draw depends on the query's key, on `first_head` + the head, and on
  /// the key's distance from the start of the query's range.
  Dropout dropout;
  int64_t first_head = 0;
};

struct AttentionResult {
  at::Tensor output;      ///< [queries, heads, value width]
  at::Tensor max_logits;  ///< fp32 [heads], no gradient: the largest scaled logit seen, else -inf.
};

/// Softmax attention that never holds queries × keys. q [queries, heads, width],
/// k [keys, kv heads, width], v [keys, kv heads, value width]; consecutive query heads share a
/// key/value head. Each may be a slice of wider rows.
AttentionResult attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                          const AttentionOptions& options, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
