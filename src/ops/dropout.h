#pragma once

#include <ATen/core/Tensor.h>

#include "ops/backend.h"

namespace lockstep::ops {

/// Which elements are dropped depends only on each token's key, and so not on the layout.
struct Dropout {
  double rate = 0;
  at::Tensor token_keys;  ///< int64 [tokens] of random bits. May be undefined when the rate is 0.
};

/// Zeroes elements of x [tokens, width] at the given rate, and scales the rest by 1 / (1 − rate).
at::Tensor dropout(const at::Tensor& x, const Dropout& settings, Backend backend = Backend::tuned);

/// For columns that begin at `first` in a wider tensor: it drops what that tensor would.
Dropout from_column(Dropout settings, int64_t first);

}  // namespace lockstep::ops
