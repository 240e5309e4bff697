#pragma once

#include <ATen/ATen.h>
#include <gtest/gtest.h>

namespace lockstep::testing {

inline const at::Device kGpu(at::kCUDA, 0);

/// A fixture whose tests skip unless this process sees a GPU.
template <typename Fixture = ::testing::Test>
class OnGpu : public Fixture {
 protected:
  void SetUp() override {
    if (!at::detail::getCUDAHooks().isBuilt()) {
      GTEST_SKIP() << "this build has no CUDA; use ./run test --cuda on a machine with a GPU";
    }
    if (at::getNumGPUs() == 0) GTEST_SKIP() << "this process sees no GPU";
    at::Generator on_host = at::globalContext().defaultGenerator(at::kCPU);
    on_host.set_current_seed(1);
  }
};

}  // namespace lockstep::testing
