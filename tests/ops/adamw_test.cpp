#include "ops/adamw.h"

#include "ops/compare.h"

namespace lockstep::ops {
namespace {

AdamwStep step_number(int64_t step) {
  return {.lr = 0.1,
          .beta1 = 0.9,
          .beta2 = 0.95,
          .eps = 0.01,
          .weight_decay = 0.2,
          .gradient_scale = 0.5,
          .step = step};
}

/// Rows: weight, mean and variance.
at::Tensor fresh_state(int64_t size) {
  at::manual_seed(1);
  return at::cat({at::randn({1, size}), at::zeros({2, size})});
}

TEST(Adamw, MatchesLibTorchsFusedOptimizer) {
  const ThreadCount three(3);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const at::Tensor state = fresh_state(40'003);
    const at::Tensor expected = state.to(at::kDouble);
    for (int64_t number = 1; number <= 4; ++number) {
      const AdamwStep step = step_number(number);
      const at::Tensor grad = at::randn({40'003});
      adamw_update(state[0], grad, state[1], state[2], step, backend);
      at::_fused_adamw_({expected[0]}, {grad.to(at::kDouble) * step.gradient_scale}, {expected[1]},
                        {expected[2]}, {}, {at::scalar_tensor(number)}, step.lr, step.beta1,
                        step.beta2, step.weight_decay, step.eps, /*amsgrad=*/false,
                        /*maximize=*/false);
    }
    for (int64_t row = 0; row < 3; ++row) EXPECT_TRUE(is_close(state[row], expected[row], 1e-6));
  }
}

TEST(Adamw, ShardsGiveTheBitsOfTheWhole) {
  const at::Tensor whole = fresh_state(1000);
  const at::Tensor sharded = whole.clone();
  for (int64_t number = 1; number <= 3; ++number) {
    const at::Tensor grad = at::randn({1000});
    adamw_update(whole[0], grad, whole[1], whole[2], step_number(number));
    for (int64_t first = 0; first <= 1001; first += 13) {
      const at::Tensor shard = sharded.slice(1, first, first + 13);
      adamw_update(shard[0], grad.slice(0, first, first + 13), shard[1], shard[2],
                   step_number(number));
    }
  }
  EXPECT_TRUE(at::equal(sharded, whole));
}

TEST(SumOfSquares, IsSummedInFp64) {
  at::manual_seed(1);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    for (const int64_t size : {0, 5, 100'001}) {
      const at::Tensor values = at::randn({size}) * 1e25;
      EXPECT_TRUE(
          is_close(sum_of_squares(values, backend), values.to(at::kDouble).square().sum(), 1e-13));
    }
  }
}

}  // namespace
}  // namespace lockstep::ops
