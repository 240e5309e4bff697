#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/blend.cpp"
#include <hwy/foreach_target.h>

#include "ops/blend_kernels.h"
#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void blend(Scaled first, Scaled second, Out out) {
  const Rows firsts(first.values);
  const Rows seconds(second.values);
  const Rows outputs(out);
  const int64_t width = out.size(1);
  for_each_item(out.size(0), width, [&](int64_t row) {
    const Row first_row = firsts(row);
    const Row second_row = seconds(row);
    const Row output = outputs(row);
    const Vector first_factor = splat(static_cast<float>(first.factor));
    const Vector second_factor = splat(static_cast<float>(second.factor));
    for_each_vector(width, [&](Span at) {
      const Vector scaled = first_row.load(at) * first_factor;
      output.store(at, hn::MulAdd(second_row.load(at), second_factor, scaled));
    });
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(blend)
}  // namespace lockstep::ops::cpu
#endif
