#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

// Products of plain tensors, outside autograd.

namespace lockstep::ops {

/// What the caller knows of a product's result. Of a symmetric one a CPU computes only half.
enum class Symmetry : uint8_t { none, symmetric };

/// alpha·(left·right) + beta·addend, for matrices or batches of them. The factors share a dtype.
struct Product {
  at::Tensor left;
  at::Tensor right;
  double alpha = 1;
  at::Tensor addend;  ///< Undefined for none. It has the result's dtype, and may be its tensor.
  double beta = 1;
  Symmetry symmetry = Symmetry::none;
};

/// `out` has the factors' dtype or fp32. The arguments are not checked.
void multiply(const Product& product, const at::Tensor& out);

/// sums += left·right, likewise.
inline void add_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& sums) {
  multiply({.left = left, .right = right, .addend = sums}, sums);
}

/// For batches in fp32 or bf16, into a new tensor of their dtype.
at::Tensor batched_product(const Product& product);

}  // namespace lockstep::ops
