#include "ops/compare.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <hwy/targets.h>

#include <algorithm>
#include <utility>

namespace lockstep::ops {
namespace {

/// What a gradient buffer holds beforehand: operations must add to it.
constexpr double kEarlierGrad = 0.125;

enum class Training : uint8_t { trained, frozen };

Tensors leaves(const Tensors& tensors, const std::function<at::Tensor(const at::Tensor&)>& copy) {
  Tensors result;
  for (const at::Tensor& tensor : tensors) result.push_back(copy(tensor).requires_grad_());
  return result;
}

/// Gradients for the outputs: the same in every dtype, and not contiguous.
Tensors output_grads(const Tensors& outputs) {
  const at::Generator generator = at::detail::createCPUGenerator(2);
  Tensors grads;
  for (const at::Tensor& output : outputs) {
    const at::Tensor values = at::randn(output.sizes(), generator).to(at::kBFloat16);
    grads.push_back(at::stack({values, values}, -1).to(output.options()).select(-1, 0));
  }
  return grads;
}

/// The outputs, then the gradients of the inputs.
Tensors backpropagate(const Tensors& inputs, Tensors outputs) {
  run_backward(outputs, output_grads(outputs));
  for (const at::Tensor& input : inputs) {
    outputs.push_back(input.grad().defined() ? input.grad() : at::zeros_like(input));
  }
  return outputs;
}

Tensors run_formula(const Case& test) {
  const auto widen = [](const at::Tensor& tensor) { return tensor.to(at::kDouble); };
  const Tensors inputs = leaves(test.inputs, widen);
  const Tensors weights = leaves(test.weights, widen);
  Tensors results = backpropagate(inputs, test.formula(inputs, weights));
  for (const at::Tensor& weight : weights) results.push_back(weight.grad() + kEarlierGrad);
  return results;
}

Weights make_weights(const Case& test, Training training, c10::Device device) {
  Weights weights;
  for (const at::Tensor& value : test.weights) {
    weights.push_back({value.to(device).clone()});
    if (training == Training::frozen) continue;
    weights.back().grad = at::full(value.sizes(), kEarlierGrad, device);
  }
  return weights;
}

Tensors run_operation(const Case& test, Backend backend, Training training = Training::trained,
                      c10::Device device = at::kCPU) {
  const Tensors inputs =
      leaves(test.inputs, [&](const at::Tensor& tensor) { return tensor.to(device).detach(); });
  Weights weights = make_weights(test, training, device);
  const Tensors outputs = test.operation(inputs, weights, backend);
  // As a sharded store does: the tensors that the forward pass saw are gone by the backward pass.
  for (Weight& weight : weights) {
    std::exchange(weight.value, weight.value.clone()).zero_();
    if (weight.grad.defined()) weight.grad = weight.grad.clone();
  }
  Tensors results = backpropagate(inputs, outputs);
  for (const Weight& weight : weights) {
    if (weight.grad.defined()) results.push_back(weight.grad);
  }
  return results;
}

double tolerance_of(const Case& test) {
  const auto is_bf16 = [](const at::Tensor& tensor) { return tensor.dtype() == at::kBFloat16; };
  const bool rounds =
      std::ranges::any_of(test.inputs, is_bf16) || std::ranges::any_of(test.weights, is_bf16);
  return rounds ? 1e-2 : 5e-6;
}

void expect_identical_start(const Tensors& actual, const Tensors& expected) {
  for (size_t index = 0; index < actual.size(); ++index) {
    EXPECT_TRUE(at::equal(actual[index], expected.at(index))) << "result " << index;
  }
}

void expect_backend_matches(const Case& test, Backend backend, const Tensors& expected) {
  const Tensors results = run_operation(test, backend);
  ASSERT_EQ(results.size(), expected.size());
  for (size_t index = 0; index < results.size(); ++index) {
    EXPECT_TRUE(is_close(results[index], expected[index], tolerance_of(test)))
        << "result " << index;
  }
  expect_identical_start(run_operation(test, backend), results);
  expect_identical_start(run_operation(test, backend, Training::frozen), results);
  const c10::NoGradGuard no_grad;
  const Weights weights = make_weights(test, Training::frozen, at::kCPU);
  expect_identical_start(test.operation(test.inputs, weights, backend), results);
}

}  // namespace

void on_each_instruction_set(const std::function<void()>& test) {
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET}) {
    if ((hwy::SupportedTargets() & target) == 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
    hwy::SetSupportedTargetsForTest(0);
  }
}

void expect_matches_formula(const Case& test) {
  const ThreadCount one(1);
  const Tensors expected = run_formula(test);
  {
    SCOPED_TRACE("reference");
    expect_backend_matches(test, Backend::reference, expected);
  }
  on_each_instruction_set([&] { expect_backend_matches(test, Backend::tuned, expected); });
  {
    SCOPED_TRACE("three threads");
    const ThreadCount three(3);
    expect_backend_matches(test, Backend::tuned, expected);
  }
  const Tensors shapes = run_operation(test, Backend::tuned, Training::trained, at::kMeta);
  for (size_t index = 0; index < expected.size(); ++index) {
    EXPECT_EQ(shapes.at(index).sizes(), expected[index].sizes()) << "result " << index;
  }
}

testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected,
                                  double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << "shape " << actual.sizes() << " for " << expected.sizes();
  }
  const auto error = (actual.to(at::kDouble) - expected).norm().item<double>();
  const auto size = expected.to(at::kDouble).norm().item<double>();
  if (error <= tolerance * size) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "off by " << error << " in a norm of " << size;
}

}  // namespace lockstep::ops
