#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// Clamped by selection, which keeps NaN where Min would not.
struct GateAndUp {
  HWY_INLINE GateAndUp(Vector raw_gate, Vector raw_up, Vector limit)
      : gate_clamped(raw_gate > limit),
        up_clamped(hn::Abs(raw_up) > limit),
        gate(hn::IfThenElse(gate_clamped, limit, raw_gate)),
        up(hn::IfThenElse(up_clamped, hn::CopySign(limit, raw_up), raw_up)) {}

  hn::Mask<decltype(kFloats)> gate_clamped;
  hn::Mask<decltype(kFloats)> up_clamped;
  Vector gate;
  Vector up;
};

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector power = exponential(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), power, splat(1)) / (splat(1) + power);
}

void swiglu(In gate_up, SwigluCurve curve, Out activation) {
  const Rows inputs(gate_up);
  const Rows outputs(activation);
  const int64_t inner = activation.size(1);
  for_each_item(activation.size(0), inner, [&](int64_t token) {
    const Row gates = inputs(token);
    const Row ups = gates.from(inner);
    const Row output = outputs(token);
    for_each_vector(inner, [&](Span at) {
      const GateAndUp x(gates.load(at), ups.load(at), splat(curve.limit));
      const Vector openness = sigmoid(x.gate * splat(curve.gate_gain));
      output.store(at, x.gate * openness * (x.up + splat(curve.up_offset)));
    });
  });
}

void swiglu_backward(In gate_up, SwigluCurve curve, In activation_grad, Out gate_up_grad) {
  const Rows inputs(gate_up);
  const Rows output_grads(activation_grad);
  const Rows input_grads(gate_up_grad);
  const int64_t inner = activation_grad.size(1);
  for_each_item(activation_grad.size(0), inner, [&](int64_t token) {
    const Row gates = inputs(token);
    const Row ups = gates.from(inner);
    const Row output_grad = output_grads(token);
    const Row gate_grads = input_grads(token);
    const Row up_grads = gate_grads.from(inner);
    for_each_vector(inner, [&](Span at) {
      const GateAndUp x(gates.load(at), ups.load(at), splat(curve.limit));
      const Vector sharpened = x.gate * splat(curve.gate_gain);
      const Vector openness = sigmoid(sharpened);
      const Vector up = x.up + splat(curve.up_offset);
      const Vector slope = openness * hn::MulAdd(sharpened, splat(1) - openness, splat(1));
      const Vector grad = output_grad.load(at);
      gate_grads.store(at, hn::IfThenZeroElse(x.gate_clamped, grad * up * slope));
      up_grads.store(at, hn::IfThenZeroElse(x.up_clamped, grad * x.gate * openness));
    });
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(swiglu)
LOCKSTEP_EXPORT_KERNEL(swiglu_backward)
}  // namespace lockstep::ops::cpu
#endif
