#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "models/forward_context.h"
#include "ops/attention.h"
#include "ops/pooling.h"

namespace lockstep {

/// Which tokens of a micro-batch are compressed into which entry. Each document is cut into windows
/// of `rate` tokens from its start, and its remainder is left out. Every row has room for as many
/// entries as one document would give, so no shape depends on the data.
///
/// With a cache, the entries are those that this pass completes, and queries see a shelf of all.
class EntryLayout {
 public:
  EntryLayout(const ForwardContext& context, int64_t rate);

  /// ops::pool_windows, from the rows of all tokens to [entries, width].
  at::Tensor pool(const at::Tensor& x, const ops::Weight& bias, int64_t width) const;
  /// int64 [entries], on the host: that of each window's first token.
  const at::Tensor& positions() const { return positions_; }
  /// Likewise, with a cache: each entry's row of a shelf.
  const at::Tensor& places() const { return places_; }

  /// Each query sees the entries of its document whose last token is not after it.
  std::shared_ptr<const ops::KeyRanges> visible_to(Tokens queries) const;

 private:
  void lay_out_batch(int64_t rate);
  void lay_out_cached(const CachedPass& cache, int64_t rate);

  const TokenBatch& batch_;
  std::shared_ptr<const ops::PoolWindows> windows_;
  at::Tensor positions_;
  ops::KeyRanges visible_;  ///< To all tokens.
  // With a cache, the rows of a shelf that the windows cover, and the windows that are new.
  at::Tensor pooled_rows_;
  at::Tensor new_windows_;
  at::Tensor places_;
};

}  // namespace lockstep
