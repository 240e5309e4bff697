#include "ops/autograd.h"

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lockstep::ops {
namespace {

using torch::autograd::AutogradContext;

struct PendingBackward : torch::CustomClassHolder {
  TensorFunction function;
  size_t input_count = 0;
};

/// Its tensor arguments are the operation's inputs, then an anchor that requires a gradient.
struct Operation : torch::autograd::Function<Operation> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const std::function<Tensors()>& function,
                         const c10::intrusive_ptr<PendingBackward>& pending) {
    context->saved_data["backward"] = c10::IValue::make_capsule(pending);
    return function();
  }

  static Tensors backward(AutogradContext* context, const Tensors& output_grads) {
    const auto capsule = context->saved_data["backward"].toCapsule();
    auto& pending = static_cast<PendingBackward&>(*capsule);
    const TensorFunction function = std::exchange(pending.function, nullptr);
    if (!function) throw Error("an operation's backward ran twice; run its forward again first");
    Tensors grads = function(output_grads);
    if (grads.size() != pending.input_count) {
      throw Error("a backward gave {} gradients for {} inputs", grads.size(), pending.input_count);
    }
    // Autograd wants a place for the anchor and for each argument that is not a tensor.
    grads.resize(grads.size() + 3);
    return grads;
  }
};

/// Keeps the backward pass of every device on the thread that asks for it.
class OnThisThread {
 public:
  OnThisThread() { state().set_multithreading_enabled(false); }
  OnThisThread(const OnThisThread&) = delete;
  OnThisThread& operator=(const OnThisThread&) = delete;
  ~OnThisThread() { state().set_multithreading_enabled(was_enabled_); }

 private:
  static c10::AutogradState& state() { return c10::AutogradState::get_tls_state(); }

  bool was_enabled_ = state().get_multithreading_enabled();
};

Tensors as_leaves(const Tensors& tensors) {
  Tensors leaves;
  for (const at::Tensor& tensor : tensors) {
    leaves.push_back(tensor.defined() ? tensor.detach().requires_grad_(tensor.requires_grad())
                                      : tensor);
  }
  return leaves;
}

Tensors gradients_by_repeating(const TensorFunction& function, const Tensors& leaves,
                               const Tensors& output_grads) {
  const at::AutoGradMode with_gradients(true);
  Tensors roots;
  Tensors root_grads;
  Tensors outputs = function(leaves);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index].requires_grad()) continue;
    roots.push_back(std::move(outputs[index]));
    root_grads.push_back(output_grads.at(index));
  }
  run_backward(roots, root_grads);
  Tensors grads;
  for (const at::Tensor& leaf : leaves) grads.push_back(leaf.defined() ? leaf.grad() : leaf);
  return grads;
}

}  // namespace

Tensors differentiable(const Tensors& inputs, const std::function<Tensors()>& forward,
                       TensorFunction backward) {
  if (!at::GradMode::is_enabled()) return forward();
  const auto pending = c10::make_intrusive<PendingBackward>();
  pending->function = std::move(backward);
  pending->input_count = inputs.size();
  Tensors arguments = inputs;
  for (at::Tensor& argument : arguments) {
    if (!argument.defined()) argument = at::empty({0});
  }
  arguments.push_back(at::empty({0}).requires_grad_());
  return Operation::apply(at::TensorList(arguments), forward, pending);
}

at::Tensor differentiable(const at::Tensor& input, const std::function<at::Tensor()>& forward,
                          std::function<at::Tensor(const at::Tensor&)> backward) {
  return differentiable(
      Tensors{input}, [&] { return Tensors{forward()}; },
      [backward = std::move(backward)](const Tensors& grads) {
        return Tensors{backward(grads[0])};
      })[0];
}

at::Tensor as_tensor(const Weight& weight) {
  return differentiable(
      Tensors{}, [&] { return Tensors{weight.value.clone()}; },
      [&weight](const Tensors& grads) {
        if (weight.grad.defined()) weight.grad.add_(grads[0]);
        return Tensors{};
      })[0];
}

Tensors recomputed(const Tensors& inputs, TensorFunction function) {
  if (!at::GradMode::is_enabled()) return function(inputs);
  // Both passes call the one object, since a function may tell its second call from its first.
  const auto shared = std::make_shared<TensorFunction>(std::move(function));
  return differentiable(
      inputs, [&] { return (*shared)(inputs); },
      [shared, leaves = as_leaves(inputs)](const Tensors& grads) {
        return gradients_by_repeating(*shared, leaves, grads);
      });
}

void run_backward(const Tensors& roots, const Tensors& gradients) {
  if (roots.empty()) return;
  const OnThisThread on_this_thread;
  torch::autograd::backward(roots, gradients);
}

}  // namespace lockstep::ops
