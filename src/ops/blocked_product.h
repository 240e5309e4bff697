#pragma once

#include "ops/multiply.h"

namespace lockstep::ops::cpu {

/// The factors are fp32 or bf16, have a stride of 1 in their rows or their columns, and are not
/// empty. `out` is fp32, and it and the addend have dense rows. No bit of the result depends on
/// the number of threads.
void blocked_product(const Product& product, const at::Tensor& out);

}  // namespace lockstep::ops::cpu
