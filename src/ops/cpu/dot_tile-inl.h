// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_DOT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_DOT_TILE_INL_H
#undef LOCKSTEP_DOT_TILE_INL_H
#else
#define LOCKSTEP_DOT_TILE_INL_H
#endif

#include <algorithm>

#include "ops/cpu/vectors-inl.h"

// Decoding multiplies a few inputs with many stored rows, of a weight or a cache. Lanes run along
// the rows, so they are read where they lie, and a sum's order depends on nothing but its length.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

// A tile's sums and operands fit the registers: 32 of AVX-512, else 16.
inline constexpr int kDotInputs = kLanes >= 16 ? 4 : 2;
inline constexpr int kDotRows = 4;
inline constexpr int64_t kLineBytes = 64;

HWY_INLINE Vector load_lanes(const float* row, Span at) {
  const float* first = row + at.first;
  return at.count == kLanes ? hn::LoadU(kFloats, first) : hn::LoadN(kFloats, first, at.count);
}

HWY_INLINE Vector load_lanes(const hwy::bfloat16_t* row, Span at) {
  const hwy::bfloat16_t* first = row + at.first;
  return hn::PromoteTo(
      kFloats, at.count == kLanes ? hn::LoadU(kBf16s, first) : hn::LoadN(kBf16s, first, at.count));
}

/// Stores the sums of the lanes of the first `count` of four vectors.
HWY_INLINE void store_lane_sums(const Vector* four, int64_t count, Row sums) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t index = 0; index < count; ++index) sums.store({index, 1}, four[index]);
#else
  const auto fold = [](Vector low, Vector high) HWY_ATTR {
    return hn::ConcatEven(kFloats, high, low) + hn::ConcatOdd(kFloats, high, low);
  };
  Vector folded = fold(fold(four[0], four[1]), fold(four[2], four[3]));
  for (int64_t lanes = kLanes; lanes > kDotRows; lanes /= 2) folded = fold(folded, folded);
  sums.store({0, count}, folded);
#endif
}

/// Up to kDotRows stored rows.
template <typename Element>
class DotTile {
 public:
  DotTile(const Element* first, int64_t stride, int64_t rows_left, int64_t depth)
      : count_(std::min<int64_t>(kDotRows, rows_left)), depth_(depth) {
    for (int64_t row = 0; row < kDotRows; ++row) {
      rows_[row] = first + (std::min(row, count_ - 1) * stride);
    }
  }

  /// y[input, row] for x [kInputs, depth]. It calls `on_step` for each vector of the depth.
  template <int kInputs, typename OnStep>
  HWY_INLINE void multiply(const float* x, Row y, int64_t y_stride, const OnStep& on_step) const {
    Vector sums[kInputs * kDotRows];
    HWY_UNROLL(16)
    for (Vector& sum : sums) sum = splat(0);
    for_each_vector(depth_, [&](Span at) HWY_ATTR {
      on_step();
      HWY_UNROLL(16)
      for (int index = 0; index < kInputs * kDotRows; ++index) {
        sums[index] = hn::MulAdd(load_lanes(x + (index / kDotRows * depth_), at),
                                 load_lanes(rows_[index % kDotRows], at), sums[index]);
      }
    });
    HWY_UNROLL(4)
    for (int64_t input = 0; input < kInputs; ++input) {
      store_lane_sums(&sums[input * kDotRows], count_, y.from(input * y_stride));
    }
  }

 private:
  const Element* rows_[kDotRows];
  int64_t count_;
  int64_t depth_;
};

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
