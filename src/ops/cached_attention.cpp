#include "ops/cached_attention.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "ops/arguments.h"
#include "ops/sparse_attention.h"

namespace lockstep::ops {

at::Tensor cached_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const std::shared_ptr<const KeyRanges>& mask, double scale) {
  const c10::NoGradGuard no_grad;
  if (!q.is_cpu()) return sparse_attention(q, k, v, nullptr, {.sets = {{mask}}, .scale = scale});
  const Arguments check("cached_attention", q);
  check.activation("q", q, {kAny, kAny, kAny});
  check.contiguous("k", k, q.scalar_type(), {kAny, kAny, q.size(2)});
  check.contiguous("v", v, q.scalar_type(), {k.size(0), k.size(1), kAny});
  check.shared_heads(q, k);
  check.ranges(mask.get(), q.size(0), k.size(0));
  at::Tensor output = at::empty({q.size(0), q.size(1), v.size(2)}, q.options());
  cpu::attend_in_place(q.to(at::kFloat).mul(scale).contiguous(), k, v, *mask, output);
  return output;
}

}  // namespace lockstep::ops
