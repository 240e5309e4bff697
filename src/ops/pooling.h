#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// A run of consecutive tokens that becomes one entry.
struct PoolWindow {
  static constexpr int32_t kUnused = -1;

  int32_t first_token = kUnused;  ///< An unused window gives zeros.
  bool follows_another = false;   ///< The tokens just before it are a window of its document.
};

/// In order of their tokens, of which they share none. It lives on the host.
using PoolWindows = std::vector<PoolWindow>;

/// For each window and channel, the values weighted by the softmax of gate + bias over its tokens:
/// [windows, width]. x is [tokens, values | gates], and `bias` fp32 [window size, channels].
/// With channels = 2·width, windows overlap: an entry pools the last `width` channels of its own
/// tokens together with the first of the window before.
at::Tensor pool_windows(const at::Tensor& x, const Weight& bias, int64_t width,
                        std::shared_ptr<const PoolWindows> windows,
                        Backend backend = Backend::tuned);

}  // namespace lockstep::ops
