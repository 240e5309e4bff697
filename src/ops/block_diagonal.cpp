#include "ops/block_diagonal.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/multiply.h"

namespace lockstep::ops {

at::Tensor block_diagonal_linear(const at::Tensor& x, const Weight& weight) {
  const Arguments check("block_diagonal_linear", x);
  check.activation("x", x, {kAny, kAny, kAny});
  check.weight("weight", weight, x.scalar_type(), {kAny, x.size(2)});
  const int64_t groups = x.size(1);
  if (groups == 0 || weight.value.size(0) % groups != 0) {
    throw Error("block_diagonal_linear: {} rows do not form {} blocks", weight.value.size(0),
                groups);
  }
  const int64_t out = weight.value.size(0) / groups;
  const auto part = [out](const at::Tensor& tensor, int64_t axis, int64_t group) {
    return tensor.narrow(axis, group * out, out);
  };

  const at::Tensor input = with_dense_rows(x);
  const auto forward = [&] {
    at::Tensor y = at::empty({x.size(0), groups * out}, x.options());
    for (int64_t group = 0; group < groups; ++group) {
      multiply({input.select(1, group), part(weight.value, 0, group).t()}, part(y, 1, group));
    }
    return y;
  };
  return differentiable(x, forward, [input, part, &weight](const at::Tensor& grad) {
    const at::Tensor y_grad = grad.contiguous();
    at::Tensor x_grad = at::empty(input.sizes(), input.options());
    for (int64_t group = 0; group < input.size(1); ++group) {
      const at::Tensor of_group = part(y_grad, 1, group);
      multiply({of_group, part(weight.value, 0, group)}, x_grad.select(1, group));
      if (!weight.grad.defined()) continue;
      add_product(of_group.t(), input.select(1, group), part(weight.grad, 0, group));
    }
    return x_grad;
  });
}

}  // namespace lockstep::ops
