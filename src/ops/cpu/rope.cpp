#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/rope.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// One token's angles.
struct Turn {
  Row cos;
  Row sin;
  int64_t pairs = 0;
  float direction = 1;
};

void turn_halves(Row x, const Turn& turn, Row y) {
  for_each_vector(turn.pairs, [&](Span at) {
    const Vector cos = turn.cos.load(at);
    const Vector sin = turn.sin.load(at) * splat(turn.direction);
    const Vector first = x.load(at);
    const Vector second = x.from(turn.pairs).load(at);
    y.store(at, hn::NegMulAdd(second, sin, first * cos));
    y.from(turn.pairs).store(at, hn::MulAdd(first, sin, second * cos));
  });
}

void turn_adjacent(Row x, const Turn& turn, Row y) {
  for_each_vector(2 * turn.pairs, [&](Span at) {
    const Span angles{at.first / 2, at.count / 2};
    const Vector cos = turn.cos.load(angles);
    const Vector sin = turn.sin.load(angles) * splat(turn.direction);
    const Vector channels = x.load(at);
    y.store(at, hn::MulAdd(hn::Reverse2(kFloats, channels),
                           hn::InterleaveWholeLower(kFloats, hn::Neg(sin), sin),
                           channels * hn::InterleaveWholeLower(kFloats, cos, cos)));
  });
}

void rotate(In x, const Rotation& rotation, float direction, Out y) {
  const Rows inputs(x);
  const Rows outputs(y);
  const Rows cosines(rotation.cos);
  const Rows sines(rotation.sin);
  const int64_t heads = x.size(1);
  const int64_t width = x.size(2);
  const int64_t pairs = rotation.cos.size(1);
  const int64_t first = rotation.first_channel;
  const int64_t end = first + (2 * pairs);
  const auto turn_pairs = rotation.pairing == RopePairs::halves ? turn_halves : turn_adjacent;
  for_each_item(x.size(0), heads * width, [&](int64_t token) {
    const Turn turn{cosines(token), sines(token), pairs, direction};
    for (int64_t head = 0; head < heads; ++head) {
      const Row input = inputs(token, head);
      const Row output = outputs(token, head);
      copy_scaled(input, 1, output, first);
      turn_pairs(input.from(first), turn, output.from(first));
      copy_scaled(input.from(end), 1, output.from(end), width - end);
    }
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(rotate)
}  // namespace lockstep::ops::cpu
#endif
