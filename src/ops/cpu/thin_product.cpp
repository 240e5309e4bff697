#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/thin_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "ops/cpu/dot_tile-inl.h"
#include "ops/thin_product.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

template <typename Element>
void multiply_outputs(In x, In weight, Out y, Span tiles) {
  constexpr int64_t kBytesAhead = 4096;
  const int64_t count = x.size(0);
  const int64_t depth = x.size(1);
  const int64_t width = y.size(1);
  const float* inputs = x.const_data_ptr<float>();
  const auto* weights = static_cast<const Element*>(weight.const_data_ptr());
  const Row results(y);
  // A later tile arrives evenly over this one's steps, so that arithmetic hides its way.
  const int64_t passes = (count / kDotInputs) + (count % kDotInputs);
  const int64_t step_bytes = kDotRows * kLanes * sizeof(Element);
  const int64_t lines_a_step = (step_bytes + (kLineBytes * passes) - 1) / (kLineBytes * passes);

  for (int64_t first = tiles.first * kDotRows; first < tiles.end() * kDotRows; first += kDotRows) {
    const DotTile<Element> tile(weights + (first * depth), depth, width - first, depth);
    const char* coming =
        reinterpret_cast<const char*>(weights + ((first + kDotRows) * depth)) + kBytesAhead;
    const auto fetch = [&] {
      for (int64_t line = 0; line < lines_a_step; ++line, coming += kLineBytes)
        hwy::Prefetch(coming);
    };
    int64_t row = 0;
    for (; row + kDotInputs <= count; row += kDotInputs) {
      tile.template multiply<kDotInputs>(inputs + (row * depth),
                                         results.from((row * width) + first), width, fetch);
    }
    for (; row < count; ++row) {
      tile.template multiply<1>(inputs + (row * depth), results.from((row * width) + first), width,
                                fetch);
    }
  }
}

void multiply_thin(In x, In weight, Out y) {
  const int64_t tiles = (weight.size(0) + kDotRows - 1) / kDotRows;
  for_each_part(split_work(tiles, kDotRows * x.numel()), [&](int64_t /*index*/, Span part) {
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
