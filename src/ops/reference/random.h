#pragma once

#include <ATen/core/Tensor.h>

#include "ops/dropout.h"

namespace lockstep::ops::reference {

/// lockstep::random_bits for int64 tensors, which broadcast.
at::Tensor random_bits(const at::Tensor& keys, const at::Tensor& indices);

/// What dropout multiplies by, in fp32, for each draw: 0 or its gain.
at::Tensor dropout_factors(const at::Tensor& draws, const Dropout& dropout);

}  // namespace lockstep::ops::reference
