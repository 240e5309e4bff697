#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep::ops {

/// One rank's part of a parameter. Autograd knows neither tensor: an operation keeps a reference
/// to the Weight, reads `value` again in its backward, and adds to `grad` itself. So the owner may
/// free and replace both between the two passes, and an operation must not keep them.
struct Weight {
  at::Tensor value;  ///< Contiguous: [rows, columns], or [rows] for a vector.
  at::Tensor grad;   ///< fp32, of the same shape. Undefined for a parameter that is not trained.
};

}  // namespace lockstep::ops
