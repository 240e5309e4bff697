// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_VECTORS_INL_H
#undef LOCKSTEP_VECTORS_INL_H
#else
#define LOCKSTEP_VECTORS_INL_H
#endif

#include <ATen/core/Tensor.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "ops/cpu/threads.h"
#include "ops/kernels.h"
#include "ops/span.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> kBf16s;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Vector = hn::Vec<decltype(kFloats)>;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of_lanes(Vector x) { return hn::ReduceSum(kFloats, x); }

/// eˣ for x ≤ 0. It keeps NaN, and gives 0 for results whose products could be slow denormals.
HWY_INLINE Vector exponential(Vector x) {
  // x = n·ln 2 + r. Adding kRounder leaves the biased n in the lowest bits, to become the exponent.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2Head = 355.0F / 512;  // Short, so that its product with n is exact.
  constexpr auto kLn2Tail = static_cast<float>(std::numbers::ln2 - kLn2Head);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Vector n = rounded - splat(kRounder);
  const Vector r = hn::NegMulAdd(n, splat(kLn2Tail), hn::NegMulAdd(n, splat(kLn2Head), x));
  Vector series = splat(1.0F / 5040);
  HWY_UNROLL(7)
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, splat(term));
  }
  const auto exponent =
      hn::ShiftLeft<23>(hn::BitCast(hn::Rebind<uint32_t, decltype(kFloats)>(), rounded));
  const auto is_negligible = x < splat(-64);
  return hn::IfThenZeroElse(is_negligible, series) *
         hn::IfThenZeroElse(is_negligible, hn::BitCast(kFloats, exponent));
}

/// Calls body(lanes) for each vector of a row; the last may be short.
template <typename Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(int64_t width, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= width; first += kLanes) body(Span{first, kLanes});
  if (first < width) body(Span{first, width - first});
}

/// Consecutive fp32 or bf16 elements, read and written as fp32. A short load is filled with zeros.
class Row {
 public:
  explicit Row(float* data) : data_(data) {}
  explicit Row(const at::Tensor& tensor)
      : data_(tensor.data_ptr()), bf16_(tensor.scalar_type() == at::kBFloat16) {}

  HWY_INLINE Row from(int64_t element) const {
    Row rest = *this;
    rest.data_ = static_cast<std::byte*>(data_) + (element * (bf16_ ? 2 : 4));
    return rest;
  }

  HWY_INLINE Vector load(Span lanes) const {
    return bf16_ ? hn::PromoteTo(kFloats, load_as(kBf16s, lanes)) : load_as(kFloats, lanes);
  }

  HWY_INLINE void store(Span lanes, Vector values) const {
    if (bf16_) {
      store_as(kBf16s, lanes, hn::DemoteTo(kBf16s, values));
    } else {
      store_as(kFloats, lanes, values);
    }
  }

 private:
  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> load_as(Tag tag, Span lanes) const {
    const auto* first = static_cast<const hn::TFromD<Tag>*>(data_) + lanes.first;
    return lanes.count == kLanes ? hn::LoadU(tag, first) : hn::LoadN(tag, first, lanes.count);
  }

  template <typename Tag>
  HWY_INLINE void store_as(Tag tag, Span lanes, hn::Vec<Tag> values) const {
    auto* first = static_cast<hn::TFromD<Tag>*>(data_) + lanes.first;
    if (lanes.count == kLanes) {
      hn::StoreU(values, tag, first);
    } else {
      hn::StoreN(values, tag, first, lanes.count);
    }
  }

  void* data_;
  bool bf16_ = false;
};

/// The rows of a tensor of two or three axes, of which the last is dense.
class Rows {
 public:
  explicit Rows(const at::Tensor& tensor) : first_(tensor) {
    // An empty tensor has strides, but a null pointer, to which nothing may be added.
    if (tensor.numel() == 0) return;
    outer_stride_ = tensor.stride(0);
    inner_stride_ = tensor.stride(1);
  }

  HWY_INLINE Row operator()(int64_t outer, int64_t inner = 0) const {
    return first_.from((outer * outer_stride_) + (inner * inner_stride_));
  }

 private:
  Row first_;
  int64_t outer_stride_ = 0;
  int64_t inner_stride_ = 0;
};

HWY_INLINE float dot(Row left, Row right, int64_t width) {
  Vector sum = splat(0);
  for_each_vector(width, [&](Span at) { sum = hn::MulAdd(left.load(at), right.load(at), sum); });
  return sum_of_lanes(sum);
}

HWY_INLINE void copy_scaled(Row from, float factor, Row to, int64_t width) {
  for_each_vector(width, [&](Span at) { to.store(at, from.load(at) * splat(factor)); });
}

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
