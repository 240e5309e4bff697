#include "ops/pooling.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"

namespace lockstep::ops {
namespace {

void check_windows(const PoolWindows& windows, int64_t size, int64_t tokens) {
  int64_t end = 0;
  for (const auto& [first, follows_another] : windows) {
    if (first == PoolWindow::kUnused) continue;
    const bool is_placed = follows_another ? first == end && end > 0 : first >= end;
    end = first + size;
    if (!is_placed || end > tokens) {
      throw Error("pool_windows: the window [{}, {}) is out of order, or past the {} tokens", first,
                  end, tokens);
    }
  }
}

}  // namespace

at::Tensor pool_windows(const at::Tensor& x, const Weight& bias, int64_t width,
                        std::shared_ptr<const PoolWindows> windows, Backend backend) {
  const Arguments check("pool_windows", x);
  check.activation("x", x, {kAny, kAny});
  const int64_t channels = x.size(1) == 4 * width ? 2 * width : width;
  check.activation("x", x, {kAny, 2 * channels});
  check.weight("bias", bias, at::kFloat, {kAny, channels});
  check_windows(*windows, bias.value.size(0), x.size(0));

  const at::Tensor input = x.detach().contiguous();
  const auto forward = [&] {
    at::Tensor entries = at::empty({std::ssize(*windows), width}, x.options());
    const auto kernel = pick(backend, x, cpu::pool_windows, reference::pool_windows);
    kernel(input, bias.value, *windows, entries);
    return entries;
  };
  return differentiable(x, forward, [input, &bias, windows, backend](const at::Tensor& grad) {
    at::Tensor x_grad = at::zeros(input.sizes(), input.options());
    const at::Tensor bias_grad = at::zeros(bias.value.sizes(), bias.value.options());
    const auto kernel =
        pick(backend, grad, cpu::pool_windows_backward, reference::pool_windows_backward);
    kernel(input, bias.value, *windows, grad.contiguous(), x_grad, bias_grad);
    if (bias.grad.defined()) bias.grad.add_(bias_grad);
    return x_grad;
  });
}

}  // namespace lockstep::ops
