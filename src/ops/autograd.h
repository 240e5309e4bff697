#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "ops/weight.h"

namespace lockstep::ops {

using Tensors = std::vector<at::Tensor>;
using TensorFunction = std::function<Tensors(const Tensors&)>;

/// Joins an operation to autograd. `forward` runs at once with gradients off and returns new
/// floating-point tensors. `backward` maps their gradients (zeros for an unused output) to those
/// of `inputs`; it runs at most once and is then destroyed, with all that it captured. It must
/// capture an output only through detach(). With gradients on, the outputs always require a
/// gradient, even if no input does, because `backward` may add to a Weight.
Tensors differentiable(const Tensors& inputs, const std::function<Tensors()>& forward,
                       TensorFunction backward);

/// The same, for one input and one output.
at::Tensor differentiable(const at::Tensor& input, const std::function<at::Tensor()>& forward,
                          std::function<at::Tensor(const at::Tensor&)> backward);

/// A copy of a small weight for use in ordinary ATen expressions; its gradient reaches the Weight.
at::Tensor as_tensor(const Weight& weight);

/// What happens to a function's intermediate results between the forward and the backward pass.
enum class Activation : uint8_t { kept, recomputed };

/// `function(inputs)`, keeping only the inputs: the backward pass calls it again.
Tensors recomputed(const Tensors& inputs, TensorFunction function);

/// Backpropagates from `roots` on the calling thread, into the grad() of the leaves.
void run_backward(const Tensors& roots, const Tensors& gradients);

}  // namespace lockstep::ops
