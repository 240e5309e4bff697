#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/thin_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include <algorithm>

#include "ops/cpu/vectors-inl.h"
#include "ops/thin_product.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

// A tile's sums, its inputs and one weight fit the registers: 32 of AVX-512, else 16.
constexpr int kTileRows = kLanes >= 16 ? 4 : 2;
constexpr int kTileOutputs = 4;

HWY_INLINE Vector load_lanes(const float* first, int64_t lanes) {
  return lanes == kLanes ? hn::LoadU(kFloats, first) : hn::LoadN(kFloats, first, lanes);
}

HWY_INLINE Vector load_lanes(const hwy::bfloat16_t* first, int64_t lanes) {
  return hn::PromoteTo(
      kFloats, lanes == kLanes ? hn::LoadU(kBf16s, first) : hn::LoadN(kBf16s, first, lanes));
}

/// The sums of the lanes of four vectors, each added up in the same order.
HWY_INLINE void store_sums(const Vector* sums, float* four) {
#if HWY_TARGET == HWY_SCALAR
  for (int index = 0; index < kTileOutputs; ++index) four[index] = sum_of_lanes(sums[index]);
#else
  const auto fold = [](Vector low, Vector high) HWY_ATTR {
    return hn::ConcatEven(kFloats, high, low) + hn::ConcatOdd(kFloats, high, low);
  };
  Vector folded = fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
  for (int64_t lanes = kLanes; lanes > kTileOutputs; lanes /= 2) folded = fold(folded, folded);
  hn::StoreN(folded, kFloats, four, kTileOutputs);
#endif
}

/// kTileOutputs rows of the weight, which stay in the nearest cache while all of x passes.
template <typename Element>
struct WeightTile {
  const Element* rows[kTileOutputs];
  int64_t depth;
  int64_t outputs;     ///< Rows past these repeat the last.
  const char* coming;  ///< What to ask memory for next.
  int64_t lines_a_step;

  template <int kRows>
  HWY_INLINE void multiply(const float* x, Row y, int64_t y_stride) {
    Vector sums[kRows * kTileOutputs];
    HWY_UNROLL(16)
    for (Vector& sum : sums) sum = splat(0);
    for_each_vector(depth, [&](Span at) HWY_ATTR {
      for (int64_t line = 0; line < lines_a_step; ++line, coming += 64) hwy::Prefetch(coming);
      HWY_UNROLL(16)
      for (int index = 0; index < kRows * kTileOutputs; ++index) {
        const Vector inputs = load_lanes(x + (index / kTileOutputs * depth) + at.first, at.count);
        const Vector weights = load_lanes(rows[index % kTileOutputs] + at.first, at.count);
        sums[index] = hn::MulAdd(inputs, weights, sums[index]);
      }
    });
    HWY_UNROLL(4)
    for (int64_t row = 0; row < kRows; ++row) {
      float four[kTileOutputs];
      store_sums(&sums[row * kTileOutputs], four);
      copy_scaled(Row(four), 1, y.from(row * y_stride), outputs);
    }
  }
};

template <typename Element>
void multiply_outputs(In x, In weight, Out y, Span tiles) {
  constexpr int64_t kBytesAhead = 4096;
  const int64_t count = x.size(0);
  const int64_t depth = x.size(1);
  const int64_t width = y.size(1);
  const float* inputs = x.const_data_ptr<float>();
  const auto* weights = static_cast<const Element*>(weight.const_data_ptr());
  const Row results(y);
  // The next tile arrives evenly over this one's steps, so that arithmetic hides its way.
  const int64_t passes = (count / kTileRows) + (count % kTileRows);
  const int64_t step_bytes = kTileOutputs * kLanes * sizeof(Element);
  const int64_t lines_a_step = (step_bytes + (64 * passes) - 1) / (64 * passes);

  for (int64_t first = tiles.first * kTileOutputs; first < tiles.end() * kTileOutputs;
       first += kTileOutputs) {
    const auto* next = reinterpret_cast<const char*>(weights + ((first + kTileOutputs) * depth));
    WeightTile<Element> tile{.depth = depth,
                             .outputs = std::min<int64_t>(kTileOutputs, width - first),
                             .coming = next + kBytesAhead,
                             .lines_a_step = lines_a_step};
    for (int64_t index = 0; index < kTileOutputs; ++index) {
      tile.rows[index] = weights + (std::min(first + index, width - 1) * depth);
    }
    int64_t row = 0;
    for (; row + kTileRows <= count; row += kTileRows) {
      tile.template multiply<kTileRows>(inputs + (row * depth), results.from((row * width) + first),
                                        width);
    }
    for (; row < count; ++row) {
      tile.template multiply<1>(inputs + (row * depth), results.from((row * width) + first), width);
    }
  }
}

void multiply_thin(In x, In weight, Out y) {
  const int64_t tiles = (weight.size(0) + kTileOutputs - 1) / kTileOutputs;
  for_each_part(split_work(tiles, kTileOutputs * x.numel()), [&](int64_t /*index*/, Span part) {
    if (weight.scalar_type() == at::kBFloat16) {
      multiply_outputs<hwy::bfloat16_t>(x, weight, y, part);
    } else {
      multiply_outputs<float>(x, weight, y, part);
    }
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(multiply_thin);

void thin_product(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& y) {
  HWY_DYNAMIC_DISPATCH(multiply_thin)(x, weight, y);
}

}  // namespace lockstep::ops::cpu
#endif
