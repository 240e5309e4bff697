#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/dropout.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "ops/cpu/draws.h"
#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void drop(In x, const Dropout& settings, Out y) {
  const Rows inputs(x);
  const Rows outputs(y);
  const auto* keys = settings.token_keys.const_data_ptr<int64_t>();
  const DropoutFactors factor_of(settings);
  const int64_t width = x.size(1);
  for_each_item(x.size(0), width, [&](int64_t token) {
    for_each_vector(width, [&](Span at) {
      std::array<float, kLanes> factors;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        factors[lane] = factor_of(keys[token], at.first + lane);
      }
      outputs(token).store(at, inputs(token).load(at) * hn::LoadU(kFloats, factors.data()));
    });
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(drop)
}  // namespace lockstep::ops::cpu
#endif
