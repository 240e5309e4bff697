#include "ops/autograd.h"

#include <c10/core/GradMode.h>

#include <thread>

#include "base/error.h"
#include "ops/attention.h"
#include "ops/compare.h"
#include "ops/linear.h"
#include "ops/memory.h"
#include "ops/norm.h"
#include "ops/swiglu.h"

namespace lockstep::ops {
namespace {

/// A small transformer layer over 40 tokens of width 16, from fixed numbers.
class Layer {
 public:
  at::Tensor operator()(const at::Tensor& x) const {
    const auto mask = std::make_shared<KeyRanges>(std::vector(40, 0), std::vector(40, 40));
    const at::Tensor heads = rms_norm(x, gain_, 1e-6).view({40, 2, 8});
    const at::Tensor mixed = attention(heads, heads, heads, {.mask = mask}).output.flatten(1);
    return x + (swiglu_down(linear(mixed, gate_up_), down_, {}) * as_tensor(gain_));
  }

  static at::Tensor input() { return numbers({40, 16}).requires_grad_(); }

  /// All gradients, flat, when `output` was computed from `x`.
  at::Tensor gradients(const at::Tensor& x, const at::Tensor& output) const {
    run_backward({output}, {numbers({40, 16})});
    return at::cat({x.grad().flatten(), gain_.grad, gate_up_.grad.flatten(), down_.grad.flatten()});
  }

 private:
  static at::Tensor numbers(at::IntArrayRef shape) {
    return at::arange(c10::multiply_integers(shape)).view(shape).square().sin();
  }
  static Weight weight(at::IntArrayRef shape) { return {numbers(shape), at::zeros(shape)}; }

  Weight gain_ = weight({16});
  Weight gate_up_ = weight({24, 16});
  Weight down_ = weight({16, 12});
};

at::Tensor plain_gradients() {
  const Layer layer;
  const at::Tensor x = Layer::input();
  return layer.gradients(x, layer(x));
}

at::Tensor recomputed_gradients() {
  const Layer layer;
  const at::Tensor x = Layer::input();
  const auto function = [&](const Tensors& in) { return Tensors{layer(in[0]), at::ones({2})}; };
  return layer.gradients(x, recomputed({x, at::Tensor(), at::arange(3)}, function)[0]);
}

TEST(Recomputed, ChangesNoBit) {
  EXPECT_TRUE(at::equal(recomputed_gradients(), plain_gradients()));
}

TEST(Autograd, ManyRankThreadsGetTheSameBits) {
  const ThreadCount one(1);
  Tensors results(8);
  {
    std::vector<std::jthread> ranks;
    ranks.reserve(results.size());
    for (at::Tensor& result : results) {
      ranks.emplace_back([&result] {
        const MemoryAccount account(at::kCPU);
        for (int step = 0; step < 5; ++step) result = recomputed_gradients();
      });
    }
  }
  for (const at::Tensor& result : results) EXPECT_TRUE(at::equal(result, plain_gradients()));
}

TEST(Autograd, SavedTensorsLiveOnlyWhileABackwardNeedsThem) {
  const Layer layer;
  const at::Tensor x = Layer::input();
  const MemoryAccount account(at::kCPU);
  const auto output_bytes = static_cast<int64_t>(x.nbytes());
  const auto bytes_with = [&](const at::Tensor& /*output*/) { return account.live_bytes(); };
  EXPECT_GT(bytes_with(layer(x)), 4 * output_bytes);
  EXPECT_EQ(account.live_bytes(), 0);
  EXPECT_EQ(
      bytes_with(recomputed({x}, [&](const Tensors& in) { return Tensors{layer(in[0])}; })[0]),
      output_bytes);
  {
    const c10::NoGradGuard no_grad;
    EXPECT_EQ(bytes_with(layer(x)), output_bytes);
  }
  const at::Tensor output = layer(x);
  layer.gradients(x, output);
  EXPECT_EQ(account.live_bytes(), 2 * output_bytes);
}

TEST(Differentiable, AnUnusedOutputHasZerosAndNoBackwardRunsTwice) {
  Tensors seen;
  const Tensors outputs = differentiable(
      Tensors{}, [] { return Tensors{at::ones({1}), at::ones({2})}; },
      [&](const Tensors& grads) {
        seen = grads;
        return Tensors{};
      });
  run_backward({outputs[0]}, {at::full({1}, 3.0)});
  EXPECT_TRUE(at::equal(at::cat(seen), at::tensor({3.0F, 0.0F, 0.0F})));
  EXPECT_THROW(run_backward({outputs[0]}, {at::ones({1})}), Error);
}

}  // namespace
}  // namespace lockstep::ops
