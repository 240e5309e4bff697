#pragma once

#include <ATen/core/Tensor.h>

#include "ops/backend.h"

namespace lockstep::ops {

struct Scaled {
  const at::Tensor& values;
  double factor = 1;
};

/// out = first + second in one pass, outside autograd. All are matrices of one shape with dense
/// rows, in fp32 or bf16, and `out` may be the first. An element's place changes none of its bits.
void blend(Scaled first, Scaled second, const at::Tensor& out, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
