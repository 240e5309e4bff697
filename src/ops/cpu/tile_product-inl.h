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
  HWY_UNROLL(12)
  for (Vector& sum : sums) sum = splat(0);
  for (int64_t step = 0; step < depth; ++step) {
    HWY_UNROLL(12)
    for (int index = 0; index < kRows * kVectors; ++index) {
      const Vector factors = right.row(step).load({index % kVectors * kLanes, lanes});
      sums[index] = hn::MulAdd(splat(left(index / kVectors, step)), factors, sums[index]);
    }
  }
  HWY_UNROLL(12)
  for (int index = 0; index < kRows * kVectors; ++index) {
    const Row row = out.row(index / kVectors);
    const Span at{index % kVectors * kLanes, lanes};
    row.store(at, result == Result::added ? row.load(at) + sums[index] : sums[index]);
  }
}

/// The product's columns from `column` on, for as many as kVectors vectors hold.
template <int kVectors>
HWY_INLINE void multiply_panel(const TileProduct& product, int64_t column, int64_t lanes,
                               Result result, Matrix out) {
  const Matrix right = product.right.from(0, column);
  int64_t row = 0;
  const auto take_rows = [&]<int kRows>() {
    for (; row + kRows <= product.rows; row += kRows) {
      multiply_in_registers<kRows, kVectors>(product.left.from(row), right, product.depth, lanes,
                                             result, out.from(row, column));
    }
  };
  // Twelve sums, two factors and a broadcast fill the sixteen registers of AVX2.
  take_rows.template operator()<6>();
  take_rows.template operator()<4>();
  take_rows.template operator()<2>();
  take_rows.template operator()<1>();
}

/// A product small enough for the first-level cache, so it needs neither packing nor threads.
HWY_NOINLINE HWY_FLATTEN inline void multiply_tile(const TileProduct& product, Result result,
                                                   Matrix out) {
  int64_t column = 0;
  for (; column + (2 * kLanes) <= product.columns; column += 2 * kLanes) {
    multiply_panel<2>(product, column, kLanes, result, out);
  }
  for (; column < product.columns; column += kLanes) {
    multiply_panel<1>(product, column, std::min(kLanes, product.columns - column), result, out);
  }
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
