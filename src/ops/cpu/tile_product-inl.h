// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_TILE_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_TILE_PRODUCT_INL_H
#undef LOCKSTEP_TILE_PRODUCT_INL_H
#else
#define LOCKSTEP_TILE_PRODUCT_INL_H
#endif

#include <algorithm>
#include <cstdint>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

struct Matrix {
  float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  HWY_INLINE float& operator()(int64_t row, int64_t column) const {
    return data[(row * row_stride) + (column * column_stride)];
  }
  HWY_INLINE Row row(int64_t index) const { return Row(data + (index * row_stride)); }
  HWY_INLINE Matrix from(int64_t row, int64_t column = 0) const {
    return {data + (row * row_stride) + (column * column_stride), row_stride, column_stride};
  }
  HWY_INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// left [rows, depth] · right [depth, columns]. Only `left` may be transposed.
struct TileProduct {
  Matrix left;
  Matrix right;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
};

enum class Result : uint8_t { stored, added };

/// kRows × kVectors sums held in registers. A single vector may have fewer than kLanes `lanes`.
template <int kRows, int kVectors>
HWY_INLINE void multiply_in_registers(Matrix left, Matrix right, int64_t depth, int64_t lanes,
                                      Result result, Matrix out) {
  Vector sums[kRows * kVectors];
  HWY_UNROLL(24)
  for (Vector& sum : sums) sum = splat(0);
  HWY_UNROLL(4)
  for (int64_t step = 0; step < depth; ++step) {
    HWY_UNROLL(24)
    for (int index = 0; index < kRows * kVectors; ++index) {
      const Vector factors = right.row(step).load({index % kVectors * kLanes, lanes});
      sums[index] = hn::MulAdd(splat(left(index / kVectors, step)), factors, sums[index]);
    }
  }
  HWY_UNROLL(24)
  for (int index = 0; index < kRows * kVectors; ++index) {
    const Row row = out.row(index / kVectors);
    const Span at{index % kVectors * kLanes, lanes};
    row.store(at, result == Result::added ? row.load(at) + sums[index] : sums[index]);
  }
}

/// The product's `columns`, which kVectors vectors hold, from `row` on: kRows rows at a time, and
/// the rest in smaller steps.
template <int kRows, int kVectors>
HWY_INLINE void multiply_panel(const TileProduct& product, int64_t row, Span columns, Result result,
                               Matrix out) {
  const Matrix right = product.right.from(0, columns.first);
  const int64_t lanes = kVectors == 1 ? columns.count : kLanes;
  for (; row + kRows <= product.rows; row += kRows) {
    multiply_in_registers<kRows, kVectors>(product.left.from(row), right, product.depth, lanes,
                                           result, out.from(row, columns.first));
  }
  if constexpr (kRows > 1) {
    multiply_panel<std::max(1, kRows - 2), kVectors>(product, row, columns, result, out);
  }
}

HWY_INLINE void multiply_panels(const TileProduct& product, Result result, Matrix out) {
  int64_t column = 0;
  if constexpr (kLanes >= 16) {
    // AVX-512 has 32 registers, and more sums need fewer loads for each.
    for (; column + (4 * kLanes) <= product.columns; column += 4 * kLanes) {
      multiply_panel<6, 4>(product, 0, {column, 4 * kLanes}, result, out);
    }
  }
  // Twelve sums, two factors and a broadcast fit the sixteen registers of AVX2.
  for (; column + (2 * kLanes) <= product.columns; column += 2 * kLanes) {
    multiply_panel<6, 2>(product, 0, {column, 2 * kLanes}, result, out);
  }
  for (; column < product.columns; column += kLanes) {
    const Span columns{column, std::min(kLanes, product.columns - column)};
    multiply_panel<4, 1>(product, 0, columns, result, out);
  }
}

/// A product small enough for the first-level cache, so it needs neither packing nor threads.
HWY_NOINLINE inline void multiply_tile(TileProduct product, Result result, Matrix out) {
  // One stride of `left` is 1. Compiled for each case, the inner loop needs less arithmetic.
  if (product.left.column_stride == 1) {
    multiply_panels(product, result, out);
  } else {
    product.left.row_stride = 1;
    multiply_panels(product, result, out);
  }
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
