#pragma once

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "ops/autograd.h"
#include "ops/backend.h"
#include "ops/weight.h"
#include "support/thread_count.h"

namespace lockstep::ops {

using Weights = std::vector<Weight>;

/// An operation, and the same mathematics written for ATen's own autograd in fp64.
struct Case {
  Tensors inputs;
  Tensors weights;
  std::function<Tensors(const Tensors& inputs, const Weights& weights, Backend)> operation;
  std::function<Tensors(const Tensors& inputs, const Tensors& weights)> formula;
};

/// Outputs and all gradients must agree with the formula's, for the reference and for the tuned
/// kernels on each instruction set that this processor has, on one thread and on several. They must
/// also be repeatable, unchanged by frozen weights or by gradients being off, and keep their shapes
/// on shape-only tensors.
void expect_matches_formula(const Case& test);

/// Runs the test with the tuned kernels of each instruction set that this processor has.
void on_each_instruction_set(const std::function<void()>& test);

/// ‖actual − expected‖ ≤ tolerance·‖expected‖, and equal shapes.
testing::AssertionResult is_close(const at::Tensor& actual, const at::Tensor& expected,
                                  double tolerance);

/// Runs its tests with activations in fp32 and in bf16, from a fixed seed.
class InEachDtype : public testing::TestWithParam<at::ScalarType> {
 protected:
  InEachDtype() { at::manual_seed(1); }

  static at::Tensor activation(at::IntArrayRef shape, double scale = 1) {
    return (at::randn(shape) * scale).to(GetParam());
  }
};

#define TEST_IN_EACH_DTYPE(suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(Ops, suite, testing::Values(at::kFloat, at::kBFloat16), \
                           testing::PrintToStringParamName())

}  // namespace lockstep::ops
