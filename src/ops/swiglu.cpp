#include "ops/swiglu.h"

#include <ATen/ATen.h>

#include <limits>

#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/product.h"

namespace lockstep::ops {
namespace {

SwigluCurve curve_of(const SwigluOptions& options) {
  return {static_cast<float>(options.limit.value_or(std::numeric_limits<double>::infinity())),
          static_cast<float>(options.gate_gain), static_cast<float>(options.up_offset)};
}

at::Tensor activate(const at::Tensor& gate_up, SwigluCurve curve, Backend backend) {
  at::Tensor activation = at::empty({gate_up.size(0), gate_up.size(1) / 2}, gate_up.options());
  pick(backend, gate_up, cpu::swiglu, reference::swiglu)(gate_up, curve, activation);
  return activation;
}

at::Tensor activate_backward(const at::Tensor& gate_up, SwigluCurve curve,
                             const at::Tensor& activation_grad, Backend backend) {
  at::Tensor gate_up_grad = at::empty(gate_up.sizes(), gate_up.options());
  const auto kernel = pick(backend, gate_up, cpu::swiglu_backward, reference::swiglu_backward);
  kernel(gate_up, curve, activation_grad, gate_up_grad);
  return gate_up_grad;
}

}  // namespace

at::Tensor grouped_swiglu_down(const at::Tensor& gate_up, const RowGroups& groups,
                               const Weight& down, const SwigluOptions& options, Backend backend) {
  const at::Tensor input = gate_up.detach().contiguous();
  const SwigluCurve curve = curve_of(options);
  const auto backward = [input, groups, &down, curve, backend](const at::Tensor& grad) {
    const at::Tensor y_grad = grad.contiguous();
    if (down.grad.defined()) {
      project_weight_grad(activate(input, curve, backend), y_grad, groups, down);
    }
    return activate_backward(input, curve, project_input_grad(y_grad, groups, down), backend);
  };
  const auto forward = [&] { return project(activate(input, curve, backend), groups, down); };
  return differentiable(gate_up, forward, backward);
}

at::Tensor swiglu(const at::Tensor& gate_up, const SwigluOptions& options, Backend backend) {
  Arguments("swiglu", gate_up).activation("gate_up", gate_up, {kAny, kAny});
  const at::Tensor input = gate_up.detach().contiguous();
  const SwigluCurve curve = curve_of(options);
  const auto backward = [input, curve, backend](const at::Tensor& grad) {
    return activate_backward(input, curve, grad.contiguous(), backend);
  };
  return differentiable(gate_up, [&] { return activate(input, curve, backend); }, backward);
}

at::Tensor swiglu_down(const at::Tensor& gate_up, const Weight& down, const SwigluOptions& options,
                       Backend backend) {
  const Arguments check("swiglu_down", gate_up);
  check.activation("down", down.value, {kAny, kAny});
  check.activation("gate_up", gate_up, {kAny, 2 * down.value.size(1)});
  check.weight("down", down, gate_up.scalar_type(), {kAny, kAny});
  return grouped_swiglu_down(gate_up, {gate_up.size(0)}, down, options, backend);
}

}  // namespace lockstep::ops
