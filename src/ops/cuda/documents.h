#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/attention.h"

namespace lockstep::ops::cuda {

/// A mask in the form that variable-length flash attention takes: runs of tokens that each see
/// only themselves. A run of padding is a document too, whose results must be discarded.
struct Documents {
  std::vector<int32_t> bounds;  ///< Document d is tokens [bounds[d], bounds[d + 1]).
  int32_t longest = 0;
  bool is_causal = true;
  std::optional<int32_t> window;  ///< The most keys that a query sees, its own among them.
  std::vector<int64_t> padding;   ///< The tokens that see no key.

  int64_t count() const { return std::ssize(bounds) - 1; }
};

/// Unset unless the queries are the keys, and either all see all or they are causal documents with
/// one window or none.
std::optional<Documents> as_documents(const KeyRanges& mask, int64_t keys);

}  // namespace lockstep::ops::cuda
