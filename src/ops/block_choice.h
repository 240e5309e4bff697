#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>

#include "ops/attention.h"

namespace lockstep::ops {

/// Each query's range of keys is cut into blocks from its start; the last may be short.
struct BlockChoice {
  std::shared_ptr<const KeyRanges> ranges;
  int64_t block_size = 1;
  int64_t top_k = 1;
  int64_t last_blocks = 0;  ///< So many at the end of the range are taken whatever they score.
};

struct ChosenBlocks {
  at::Tensor blocks;  ///< int64 [queries, choosers, top_k], best first; −1 where there are fewer.
  /// fp32 [queries, choosers, top_k + 1]: their scores and that of the best one left out, or 0 for
  /// a block that is missing or did not compete.
  at::Tensor scores;
};

/// The best blocks, each scored by its best key, without holding queries × keys. Ties go to the
/// lowest index, and nothing has a gradient. q is [queries, heads, width] and k [keys, width].
/// With `head_weights` [queries, heads], all heads choose together by Σₕ wₕ·ReLU(qₕ·k); if that is
/// undefined, each chooses for itself by qₕ·k.
ChosenBlocks choose_blocks(const at::Tensor& q, const at::Tensor& k, const at::Tensor& head_weights,
                           const BlockChoice& choice, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
