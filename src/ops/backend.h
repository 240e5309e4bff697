#pragma once

#include <cstdint>

namespace lockstep::ops {

/// Which kernels an operation runs, forward and backward. Either way, shape-only tensors run none.
enum class Backend : uint8_t {
  tuned,      ///< The device's own kernel where it has one, else the reference.
  reference,  ///< Plain ATen.
};

}  // namespace lockstep::ops
