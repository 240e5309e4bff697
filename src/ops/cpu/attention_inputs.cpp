#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/attention_inputs.cpp"
#include <hwy/foreach_target.h>

#include <ATen/ATen.h>
#include <array>
#include <cmath>
#include <vector>

#include "ops/cpu/vectors-inl.h"
#include "ops/diffusion_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// The parts of a packed row are the queries, the keys and these.
constexpr int64_t kValues = 2;

/// One head of one part, for one token of one sample.
struct Head {
  Row x;
  Row bias;
  Row gain;
  Row cos;
  Row sin;
  int64_t width;
  float eps;

  HWY_INLINE Vector biased(Span at) const { return x.load(at) + bias.load(at); }

  HWY_INLINE Vector reciprocal() const {
    Vector squares = splat(0);
    for_each_vector(width, [&](Span at) { squares = hn::MulAdd(biased(at), biased(at), squares); });
    return splat(1 / std::sqrt((sum_of_lanes(squares) / static_cast<float>(width)) + eps));
  }

  HWY_INLINE Vector turned(Vector channels, Span at, float direction) const {
    const Span angles{at.first / 2, at.count / 2};
    const Vector cosines = cos.load(angles);
    const Vector sines = sin.load(angles) * splat(direction);
    return hn::MulAdd(hn::Reverse2(kFloats, channels),
                      hn::InterleaveWholeLower(kFloats, hn::Neg(sines), sines),
                      channels * hn::InterleaveWholeLower(kFloats, cosines, cosines));
  }
};

/// Where a head lies: in the packed row of `sample`, and as head `index` of its part's tensor.
struct HeadPlace {
  int64_t part;
  int64_t sample;
  int64_t column;
  int64_t index;
};

class PackedRows {
 public:
  explicit PackedRows(const PackedHeads& packed)
      : x_(packed.x),
        cos_(packed.cos),
        sin_(packed.sin),
        bias_(packed.bias),
        gains_{Row(packed.q_gain), Row(packed.k_gain)},
        samples_(packed.x.size(1)),
        width_(packed.q_gain.size(0)),
        heads_(packed.x.size(2) / (3 * width_)),
        eps_(static_cast<float>(packed.eps)) {}

  template <typename Body>
  HWY_INLINE void for_each_head(int64_t token, const Body& body) const {
    for (int64_t sample = 0; sample < samples_; ++sample) {
      for (int64_t packed = 0; packed < 3 * heads_; ++packed) {
        const int64_t part = packed / heads_;
        const int64_t column = packed * width_;
        body(Head{x_(token, sample).from(column), bias_.from(column), gains_[part % kValues],
                  cos_(token), sin_(token), width_, eps_},
             HeadPlace{part, sample, column, (sample * heads_) + packed - (part * heads_)});
      }
    }
  }

 private:
  Rows x_;
  Rows cos_;
  Rows sin_;
  Row bias_;
  std::array<Row, 2> gains_;
  int64_t samples_;
  int64_t width_;
  int64_t heads_;
  float eps_;
};

void unpack_heads(const PackedHeads& packed, const Tensors& qkv) {
  const PackedRows rows(packed);
  const std::array outputs{Rows(qkv[0]), Rows(qkv[1]), Rows(qkv[2])};
  for_each_item(packed.x.size(0), packed.x.stride(0), [&](int64_t token) {
    rows.for_each_head(token, [&](const Head& head, const HeadPlace& place) {
      const Row output = outputs[place.part](token, place.index);
      if (place.part == kValues) {
        return for_each_vector(head.width, [&](Span at) { output.store(at, head.biased(at)); });
      }
      const Vector factor = head.reciprocal();
      for_each_vector(head.width, [&](Span at) {
        output.store(at, head.turned(head.biased(at) * factor * head.gain.load(at), at, 1));
      });
    });
  });
}

struct HeadGrads {
  Row output;
  Row input;
  Row bias;
  Row gain;

  HWY_INLINE void pass_on(Span at, Vector grad) const {
    input.store(at, grad);
    bias.store(at, bias.load(at) + grad);
  }
};

HWY_INLINE void back_through_norm(const Head& head, const HeadGrads& grads) {
  const Vector factor = head.reciprocal();
  Vector along_x = splat(0);
  for_each_vector(head.width, [&](Span at) {
    const Vector gain_grad = head.turned(grads.output.load(at), at, -1) * head.biased(at) * factor;
    grads.gain.store(at, grads.gain.load(at) + gain_grad);
    along_x = hn::MulAdd(gain_grad, head.gain.load(at), along_x);
  });
  const Vector pull = splat(sum_of_lanes(along_x) / static_cast<float>(head.width)) * factor;
  for_each_vector(head.width, [&](Span at) {
    const Vector normed_grad = head.turned(grads.output.load(at), at, -1) * head.gain.load(at);
    grads.pass_on(at, hn::NegMulAdd(head.biased(at), pull, normed_grad) * factor);
  });
}

void unpack_heads_backward(const PackedHeads& packed, const Tensors& qkv_grads, Out x_grad,
                           Out sums) {
  const PackedRows rows(packed);
  const std::array output_grads{Rows(qkv_grads[0]), Rows(qkv_grads[1]), Rows(qkv_grads[2])};
  const Rows input_grads(x_grad);
  const int64_t columns = packed.x.size(2);
  const std::vector<Span> parts = split_work(packed.x.size(0), packed.x.stride(0));
  const at::Tensor part_sums = sums.new_zeros({std::ssize(parts), sums.size(0)});
  for_each_part(parts, [&](int64_t index, Span tokens) {
    const Row own = Rows(part_sums)(index);
    for (int64_t token = tokens.first; token < tokens.end(); ++token) {
      rows.for_each_head(token, [&](const Head& head, const HeadPlace& place) {
        const HeadGrads grads{output_grads[place.part](token, place.index),
                              input_grads(token, place.sample).from(place.column),
                              own.from(place.column),
                              own.from(columns + (place.part * head.width))};
        if (place.part != kValues) return back_through_norm(head, grads);
        for_each_vector(head.width, [&](Span at) { grads.pass_on(at, grads.output.load(at)); });
      });
    }
  });
  sums.copy_(part_sums.sum(0));
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(unpack_heads)
LOCKSTEP_EXPORT_KERNEL(unpack_heads_backward)
}  // namespace lockstep::ops::cpu
#endif
