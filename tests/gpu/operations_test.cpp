// Each of ATen's fused operators as Lockstep calls it, against plain ATen in fp64 on the CPU.

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "gpu/require_gpu.h"
#include "gpu/step_watch.h"
#include "ops/attention_output.h"
#include "ops/autograd.h"
#include "ops/cuda/fused.h"
#include "ops/experts.h"
#include "ops/norm.h"
#include "ops/upload.h"

namespace lockstep::testing {
namespace {

using ops::Tensors;
using Formula = std::function<at::Tensor(const Tensors&)>;

constexpr double kFp32Error = 1e-5;
constexpr double kBf16Error = 2e-2;

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor exact = expected.to(at::kCPU, at::kDouble);
  return ((actual.to(at::kCPU, at::kDouble) - exact).norm() / exact.norm()).item<double>();
}

at::Tensor random_on_gpu(at::IntArrayRef shape, at::ScalarType dtype, double scale = 1) {
  return (at::randn(shape) * scale).to(dtype).to(kGpu);
}

ops::Weight with_gradient(const at::Tensor& value) {
  return {value, at::zeros(value.sizes(), value.options().dtype(at::kFloat))};
}

/// The output, then the gradient of each input.
Tensors differentiate(const Formula& formula, const Tensors& inputs, const at::Tensor& grad) {
  Tensors leaves;
  for (const at::Tensor& input : inputs) leaves.push_back(input.detach().requires_grad_());
  const at::Tensor output = formula(leaves);
  ops::run_backward({output}, {grad});
  Tensors results{output.detach()};
  for (const at::Tensor& leaf : leaves) results.push_back(leaf.grad());
  return results;
}

void expect_near_formula(const Tensors& results, const Formula& formula, Tensors inputs,
                         const at::Tensor& grad, double error) {
  for (at::Tensor& input : inputs) input = input.to(at::kCPU, at::kDouble);
  const Tensors expected = differentiate(formula, inputs, grad.to(at::kCPU, at::kDouble));
  ASSERT_EQ(results.size(), expected.size());
  for (size_t index = 0; index < results.size(); ++index) {
    ASSERT_EQ(results[index].sizes(), expected[index].sizes());
    EXPECT_LT(relative_error(results[index], expected[index]), error) << "result " << index;
  }
}

/// A negative length is so many tokens of padding.
ops::KeyRanges causal_documents(const std::vector<int32_t>& lengths, int32_t window) {
  ops::KeyRanges mask;
  for (const int32_t length : lengths) {
    const auto first = static_cast<int32_t>(mask.begin.size());
    for (int32_t token = first; token < first + std::abs(length); ++token) {
      mask.begin.push_back(length < 0 ? 0 : std::max(first, token + 1 - window));
      mask.end.push_back(length < 0 ? 0 : token + 1);
    }
  }
  return mask;
}

class GpuOperations : public OnGpu<> {
 protected:
  static int generation() { return ops::cuda::generation(at::empty({1}, kGpu)); }

  /// Returns whether flash attention did the work.
  static bool check_attention(const ops::KeyRanges& mask, int64_t width, int64_t value_width) {
    constexpr double kScale = 0.3;
    const int64_t tokens = std::ssize(mask.begin);
    // As in a model, they are slices of one projection's rows.
    const Tensors qkv = random_on_gpu({tokens, 2, (3 * width) + value_width}, at::kBFloat16)
                            .split_with_sizes({2 * width, width, value_width}, 2);
    const Tensors inputs{qkv[0].reshape({tokens, 4, width}), qkv[1], qkv[2]};
    const at::Tensor grad = random_on_gpu({tokens, 4, value_width}, at::kBFloat16);
    const Formula ours = [&](const Tensors& x) {
      return ops::attention_output(
          x[0], x[1], x[2], {.mask = std::make_shared<ops::KeyRanges>(mask), .scale = kScale});
    };
    const Formula atens = [&](const Tensors& x) {
      const at::Tensor keys = at::arange(tokens);
      const at::Tensor is_seen = (keys >= at::tensor(mask.begin).unsqueeze(1)) &
                                 (keys < at::tensor(mask.end).unsqueeze(1));
      return at::scaled_dot_product_attention(x[0].transpose(0, 1), x[1].transpose(0, 1),
                                              x[2].transpose(0, 1), is_seen, /*dropout_p=*/0,
                                              /*is_causal=*/false, kScale, /*enable_gqa=*/true)
          .transpose(0, 1);
    };

    const Tensors results = differentiate(ours, inputs, grad);
    expect_near_formula(results, atens, inputs, grad, kBf16Error);
    const StepWatch watch;
    const Tensors repeated = differentiate(ours, inputs, grad);
    EXPECT_THAT(watch.faults(), ::testing::IsEmpty());
    EXPECT_TRUE(std::ranges::equal(results, repeated, at::equal));
    return watch.saw("aten::_flash_attention_backward");
  }
};

TEST_F(GpuOperations, FlashAttentionKeepsToDocumentsWindowsAndPadding) {
  const bool has_flash = generation() >= 8;
  constexpr int32_t kNoWindow = 1 << 20;
  EXPECT_EQ(check_attention(causal_documents({300}, kNoWindow), 64, 64), has_flash);
  EXPECT_EQ(check_attention(causal_documents({5, 1, 140, -3, 9, -20}, kNoWindow), 16, 16),
            has_flash);
  EXPECT_EQ(check_attention(causal_documents({3, 40, -2, 8}, 7), 12, 5), has_flash);
  EXPECT_EQ(check_attention(causal_documents({33}, kNoWindow), 192, 128), has_flash);
  const ops::KeyRanges all_see_all{std::vector<int32_t>(21, 0), std::vector<int32_t>(21, 21)};
  EXPECT_EQ(check_attention(all_see_all, 8, 24), has_flash);
}

TEST_F(GpuOperations, OtherMasksAndWidthsTakePlainAttention) {
  EXPECT_FALSE(check_attention({{0, 0, 1, 0}, {2, 4, 3, 1}}, 16, 16));
  EXPECT_FALSE(check_attention(causal_documents({9}, 9), 200, 16));
}

TEST_F(GpuOperations, RmsNormIsFusedInBothPasses) {
  constexpr double kEps = 1e-5;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const at::Tensor x = random_on_gpu({37, 3, 30}, dtype).narrow(2, 1, 21);
    const at::Tensor grad = random_on_gpu(x.sizes(), dtype);
    const ops::Weight weight = with_gradient(random_on_gpu({21}, at::kFloat));
    const StepWatch watch;
    Tensors results = differentiate(
        [&](const Tensors& in) { return ops::rms_norm(in[0], weight, kEps); }, {x}, grad);
    EXPECT_TRUE(watch.saw("aten::_fused_rms_norm") && watch.saw("aten::_fused_rms_norm_backward"));
    results.push_back(weight.grad);
    const Formula formula = [&](const Tensors& in) {
      return in[0] * (in[0].square().mean(2, /*keepdim=*/true) + kEps).rsqrt() * in[1];
    };
    expect_near_formula(results, formula, {x, weight.value}, grad,
                        dtype == at::kFloat ? kFp32Error : kBf16Error);
  }
}

TEST_F(GpuOperations, ExpertsShareOneProductThoughSomeAreEmpty) {
  const std::vector<int64_t> counts{0, 13, 1, 0, 50, 0};
  for (const int64_t inner : {24, 10}) {
    const at::Tensor x = random_on_gpu({64, 32}, at::kBFloat16);
    const at::Tensor grad = random_on_gpu(x.sizes(), at::kBFloat16);
    const ops::Weight gate_up =
        with_gradient(random_on_gpu({6 * 2 * inner, 32}, at::kBFloat16, 0.2));
    const ops::Weight down = with_gradient(random_on_gpu({6 * 32, inner}, at::kBFloat16, 0.2));
    const StepWatch watch;
    Tensors results = differentiate(
        [&](const Tensors& in) { return ops::expert_mlps(in[0], counts, gate_up, down, {}); }, {x},
        grad);
    EXPECT_THAT(watch.faults(), ::testing::IsEmpty());
    EXPECT_EQ(watch.saw("aten::_grouped_mm"),
              inner == 24 && (generation() == 9 || generation() == 10));
    results.insert(results.end(), {gate_up.grad, down.grad});
    const Formula formula = [&](const Tensors& in) {
      Tensors outputs;
      for (const at::Tensor& rows : in[0].split_with_sizes(counts)) {
        const size_t expert = outputs.size();
        const Tensors halves = rows.mm(in[1].chunk(6)[expert].t()).chunk(2, 1);
        outputs.push_back((at::silu(halves[0]) * halves[1]).mm(in[2].chunk(6)[expert].t()));
      }
      return at::cat(outputs);
    };
    expect_near_formula(results, formula, {x, gate_up.value, down.value}, grad, kBf16Error);
  }
}

TEST_F(GpuOperations, AdamwIsFusedAndLeavesTheGradient) {
  // Shards begin anywhere in their bucket.
  const auto state_of = [](const at::Tensor& all) { return all.narrow(1, 1, 1001).unbind(); };
  const at::Tensor start = at::rand({4, 1002});
  const Tensors on_cpu = state_of(start.clone());
  const Tensors on_gpu = state_of(start.to(kGpu));
  ops::AdamwStep step{.lr = 0.1, .beta1 = 0.9, .beta2 = 0.95, .eps = 1e-8, .weight_decay = 0.1};
  const StepWatch watch;
  for (const double scale : {1.0, 0.3, 1.0}) {
    step.gradient_scale = scale;
    ops::adamw_update(on_cpu[0], on_cpu[1], on_cpu[2], on_cpu[3], step, ops::Backend::reference);
    ops::adamw_update(on_gpu[0], on_gpu[1], on_gpu[2], on_gpu[3], step);
    ++step.step;
  }
  EXPECT_TRUE(watch.saw("aten::_fused_adamw_"));
  EXPECT_THAT(watch.faults(), ::testing::IsEmpty());
  EXPECT_LT(relative_error(at::stack(on_gpu), at::stack(on_cpu)), kFp32Error);
}

TEST_F(GpuOperations, UploadsArriveThoughTheirSourcesAndBlocksAreReused) {
  for (const int64_t size : {int64_t{5}, int64_t{1} << 18}) {
    const at::Tensor source = at::empty({size, 2}).select(1, 0);
    const at::Tensor total = at::zeros({size}, kGpu);
    for (int number = 1; number <= 20; ++number)
      total.add_(ops::upload(source.fill_(number), kGpu));
    EXPECT_TRUE(at::equal(total.cpu(), at::full({size}, 210.0)));
  }
}

}  // namespace
}  // namespace lockstep::testing
