#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/cached_attention.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include <algorithm>
#include <vector>

#include "ops/cached_attention.h"
#include "ops/cpu/dot_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// One key/value head's keys or values, from the start of a query's range.
template <typename Element>
struct HeadRows {
  const Element* first;
  int64_t stride;
  int64_t width;

  HeadRows(In tensor, int64_t first_row, int64_t head)
      : first(static_cast<const Element*>(tensor.const_data_ptr()) +
              (((first_row * tensor.size(1)) + head) * tensor.size(2))),
        stride(tensor.size(1) * tensor.size(2)),
        width(tensor.size(2)) {}

  HWY_INLINE const Element* row(int64_t index) const { return first + (index * stride); }

  /// The processor does not foresee rows with other heads between them.
  HWY_INLINE void fetch_ahead_of(int64_t index) const {
    constexpr int64_t kRowsAhead = 12;
    constexpr int64_t kInALine = kLineBytes / sizeof(Element);
    for (int64_t at = 0; at < width; at += kInALine) hwy::Prefetch(row(index + kRowsAhead) + at);
  }
};

/// Turns logits into shares.
HWY_INLINE void softmax_in_place(float* logits, int64_t count) {
  const Row row(logits);
  const auto load = [&](Span at) HWY_ATTR {
    return hn::IfThenElse(hn::FirstN(kFloats, at.count), row.load(at), splat(-kInfinity));
  };
  Vector maxima = splat(-kInfinity);
  for_each_vector(count, [&](Span at) { maxima = hn::Max(maxima, load(at)); });
  const Vector maximum = splat(hn::ReduceMax(kFloats, maxima));
  Vector total = splat(0);
  for_each_vector(count, [&](Span at) {
    const Vector shares = exponential(load(at) - maximum);
    total += shares;
    row.store(at, shares);
  });
  copy_scaled(row, 1 / sum_of_lanes(total), row, count);
}

/// Some of one query's heads, which share their keys and values.
template <typename Element>
struct SharingHeads {
  HeadRows<Element> k;
  HeadRows<Element> v;
  int64_t keys;
  float* shares;  ///< Room for [kDotInputs, keys].

  /// q is [heads, width] and the output [heads, value width]. It takes kHeads at a time.
  template <int kHeads>
  void attend(const float* q, int64_t heads, Row output) const {
    for (; heads >= kHeads; heads -= kHeads) {
      score<kHeads>(q);
      int64_t channel = 0;
      for (; channel + (kDotRows * kLanes) <= v.width; channel += kDotRows * kLanes) {
        mix<kHeads, kDotRows>({channel, kLanes}, output);
      }
      for (; channel < v.width; channel += kLanes) {
        mix<kHeads, 1>({channel, std::min(kLanes, v.width - channel)}, output);
      }
      q += kHeads * k.width;
      output = output.from(kHeads * v.width);
    }
    if constexpr (kHeads > 1) attend<kHeads - 1>(q, heads, output);
  }

  template <int kHeads>
  HWY_INLINE void score(const float* q) const {
    for (int64_t key = 0; key < keys; key += kDotRows) {
      for (int64_t row = 0; row < kDotRows; ++row) k.fetch_ahead_of(key + row);
      const DotTile<Element> tile(k.row(key), k.stride, keys - key, k.width);
      tile.template multiply<kHeads>(q, Row(shares + key), keys, [] {});
    }
    for (int64_t head = 0; head < kHeads; ++head) softmax_in_place(shares + (head * keys), keys);
  }

  /// kVectors vectors of the output's channels, of which `first` is the first.
  template <int kHeads, int kVectors>
  HWY_INLINE void mix(Span first, Row output) const {
    const auto lanes = [&](int64_t index) {
      return Span{first.first + (index % kVectors * kLanes), first.count};
    };
    Vector sums[kHeads * kVectors];
    HWY_UNROLL(16)
    for (Vector& sum : sums) sum = splat(0);
    for (int64_t key = 0; key < keys; ++key) {
      if (first.first == 0) v.fetch_ahead_of(key);
      HWY_UNROLL(16)
      for (int index = 0; index < kHeads * kVectors; ++index) {
        sums[index] = hn::MulAdd(splat(shares[(index / kVectors * keys) + key]),
                                 load_lanes(v.row(key), lanes(index)), sums[index]);
      }
    }
    HWY_UNROLL(16)
    for (int index = 0; index < kHeads * kVectors; ++index) {
      output.from(index / kVectors * v.width).store(lanes(index), sums[index]);
    }
  }
};

template <typename Element>
void attend_with(In q, In k, In v, const KeyRanges& mask, Out output) {
  const int64_t kv_heads = k.size(1);
  const int64_t sharing = q.size(1) / kv_heads;
  std::vector<int64_t> costs(q.size(0) * kv_heads);
  for (int64_t item = 0; item < std::ssize(costs); ++item) {
    costs[item] = (keys_seen(mask, {item / kv_heads, 1}).count + 1) * sharing * q.size(2);
  }
  const float* queries = q.const_data_ptr<float>();
  const Row outputs(output);
  for_each_part(split_work(costs), [&](int64_t /*index*/, Span part) {
    std::vector<float> shares;
    for (int64_t item = part.first; item < part.end(); ++item) {
      const Span keys = keys_seen(mask, {item / kv_heads, 1});
      shares.resize(kDotInputs * keys.count);
      const SharingHeads<Element> heads{.k = {k, keys.first, item % kv_heads},
                                        .v = {v, keys.first, item % kv_heads},
                                        .keys = keys.count,
                                        .shares = shares.data()};
      heads.template attend<kDotInputs>(queries + (item * sharing * heads.k.width), sharing,
                                        outputs.from(item * sharing * heads.v.width));
    }
  });
}

void attend_to_cache(In q, In k, In v, const KeyRanges& mask, Out output) {
  if (k.scalar_type() == at::kBFloat16) {
    attend_with<hwy::bfloat16_t>(q, k, v, mask, output);
  } else {
    attend_with<float>(q, k, v, mask, output);
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {

HWY_EXPORT(attend_to_cache);

void attend_in_place(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                     const KeyRanges& mask, const at::Tensor& output) {
  HWY_DYNAMIC_DISPATCH(attend_to_cache)(q, k, v, mask, output);
}

}  // namespace lockstep::ops::cpu
#endif
