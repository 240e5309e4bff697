#include "ops/dropout.h"

#include <ATen/ATen.h>

#include "base/random.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"

namespace lockstep::ops {

at::Tensor dropout(const at::Tensor& x, const Dropout& settings, Backend backend) {
  const Arguments check("dropout", x);
  check.activation("x", x, {kAny, kAny});
  if (settings.rate == 0) return x;
  // The backward pass draws the same elements again, so no mask is kept.
  const auto drop = [ready = check.dropout(settings, x.size(0)), backend](const at::Tensor& rows) {
    at::Tensor y = at::empty(rows.sizes(), rows.options());
    pick(backend, rows, cpu::drop, reference::drop)(rows.contiguous(), ready, y);
    return y;
  };
  return differentiable(x, [&] { return drop(x); }, drop);
}

Dropout from_column(Dropout settings, int64_t first) {
  if (settings.rate == 0) return settings;
  settings.token_keys =
      settings.token_keys + static_cast<int64_t>(kRandomStride * static_cast<uint64_t>(first));
  return settings;
}

}  // namespace lockstep::ops
