#include "ops/linear.h"

#include <ATen/ATen.h>

#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/product.h"
#include "ops/upload.h"

namespace lockstep::ops {

at::Tensor grouped_linear(const at::Tensor& x, const RowGroups& groups, const Weight& weight) {
  const at::Tensor input = with_dense_rows(x);
  return differentiable(
      x, [&] { return project(input, groups, weight); },
      [input, groups, &weight, wanted = x.requires_grad()](const at::Tensor& grad) {
        const at::Tensor y_grad = grad.contiguous();
        if (weight.grad.defined()) project_weight_grad(input, y_grad, groups, weight);
        return wanted ? project_input_grad(y_grad, groups, weight) : at::Tensor();
      });
}

at::Tensor linear(const at::Tensor& x, const Weight& weight) {
  const Arguments check("linear", x);
  check.activation("x", x, {kAny, kAny});
  check.weight("weight", weight, x.scalar_type(), {kAny, x.size(1)});
  return grouped_linear(x, {x.size(0)}, weight);
}

at::Tensor add_bias(const at::Tensor& x, const Weight& bias) {
  const Arguments check("add_bias", x);
  check.activation("x", x, {kAny, kAny});
  check.weight("bias", bias, at::kFloat, {x.size(1)});
  const auto forward = [&] {
    at::Tensor y = at::empty(x.sizes(), x.options());
    return at::add_out(y, x, bias.value);
  };
  return differentiable(x, forward, [&bias](const at::Tensor& grad) {
    if (bias.grad.defined()) bias.grad.add_(grad.sum(0, /*keepdim=*/false, at::kFloat));
    return grad;
  });
}

at::Tensor embedding(const at::Tensor& ids, const Weight& weight, int64_t first_row,
                     Backend backend) {
  const Arguments check("embedding", weight.value);
  check.activation("weight", weight.value, {kAny, kAny});
  check.weight("weight", weight, weight.value.scalar_type(), {kAny, kAny});
  Arguments("embedding", ids).tensor("ids", ids, at::kLong, {kAny});
  const at::Tensor rows = (upload(ids, weight.value.device()) - first_row).contiguous();
  const auto forward = [&] {
    at::Tensor y = at::empty({rows.size(0), weight.value.size(1)}, weight.value.options());
    pick(backend, y, cpu::look_up, reference::look_up)(weight.value, rows, y);
    return y;
  };
  return differentiable(rows, forward, [rows, &weight, backend](const at::Tensor& grad) {
    const auto kernel = pick(backend, grad, cpu::look_up_backward, reference::look_up_backward);
    if (weight.grad.defined()) kernel(grad.contiguous(), rows, weight.grad);
    return at::Tensor();
  });
}

}  // namespace lockstep::ops
