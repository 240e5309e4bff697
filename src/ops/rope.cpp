#include "ops/rope.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"

namespace lockstep::ops {
namespace {

at::Tensor rotated(const at::Tensor& x, const Rotation& rotation, float direction,
                   Backend backend) {
  at::Tensor y = at::empty(x.sizes(), x.options());
  pick(backend, x, cpu::rotate, reference::rotate)(with_dense_rows(x), rotation, direction, y);
  return y;
}

}  // namespace

at::Tensor rope(const at::Tensor& x, const Rotation& rotation, Backend backend) {
  const Arguments check("rope", x);
  check.activation("x", x, {kAny, kAny, kAny});
  check.tensor("cos", rotation.cos, at::kFloat, {x.size(0), kAny});
  check.tensor("sin", rotation.sin, at::kFloat, rotation.cos.sizes());
  const int64_t end = rotation.first_channel + (2 * rotation.cos.size(1));
  if (rotation.first_channel < 0 || end > x.size(2)) {
    throw Error("rope: channels [{}, {}) do not lie in a head of width {}", rotation.first_channel,
                end, x.size(2));
  }
  Rotation dense = rotation;
  dense.cos = rotation.cos.contiguous();
  dense.sin = rotation.sin.contiguous();
  return differentiable(
      x, [&] { return rotated(x, dense, 1, backend); },
      [dense, backend](const at::Tensor& grad) { return rotated(grad, dense, -1, backend); });
}

}  // namespace lockstep::ops
