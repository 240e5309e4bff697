#include "ops/blend.h"

#include <ATen/ATen.h>

#include "ops/arguments.h"
#include "ops/blend_kernels.h"

namespace lockstep::ops {

void reference::blend(Scaled first, Scaled second, Out out) {
  const bool is_in_place = out.is_same(first.values) && out.dtype() == at::kFloat;
  const at::Tensor sum = is_in_place ? out : first.values.to(at::kFloat, false, /*copy=*/true);
  sum.mul_(first.factor).add_(second.values, second.factor);
  if (!is_in_place) out.copy_(sum);
}

void blend(Scaled first, Scaled second, const at::Tensor& out, Backend backend) {
  const Arguments check("blend", out);
  check.activation("out", out, {kAny, kAny});
  check.activation("first", first.values, out.sizes());
  check.activation("second", second.values, out.sizes());
  pick(backend, out, cpu::blend, reference::blend)(first, second, out);
}

}  // namespace lockstep::ops
