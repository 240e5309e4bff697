#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace lockstep::ops::cpu {

/// Up to so many rows it is faster than a general product, which first repacks the weight.
constexpr int64_t kMostThinRows = 64;

/// y = x [rows, in] · weight [out, in]ᵀ, reading the weight once and in place. All are contiguous;
/// x is fp32, and the others fp32 or bf16. A row's result does not depend on the other rows.
void thin_product(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y);

}  // namespace lockstep::ops::cpu
