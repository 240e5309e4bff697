#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "models/token_batch.h"
#include "ops/attention.h"
#include "ops/pooling.h"

namespace lockstep {

/// Which tokens of a micro-batch are compressed into which entry. Each document is cut into windows
/// of `rate` tokens from its start, and its remainder is left out. Every row has room for as many
/// entries as one document would give, so no shape depends on the data.
class EntryLayout {
 public:
  EntryLayout(const TokenBatch& batch, int64_t rate);

  const std::shared_ptr<const ops::PoolWindows>& windows() const { return windows_; }
  /// int64 [entries], on the host: that of each window's first token.
  const at::Tensor& positions() const { return positions_; }

  /// Each query sees the entries of its document whose last token is not after it.
  std::shared_ptr<const ops::KeyRanges> visible_to(Tokens queries) const;

 private:
  const TokenBatch& batch_;
  std::shared_ptr<const ops::PoolWindows> windows_;
  at::Tensor positions_;
  ops::KeyRanges visible_;  ///< To all tokens.
};

}  // namespace lockstep
