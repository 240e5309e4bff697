#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/adamw.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 1 << 14;

int64_t block_count(int64_t elements) { return (elements + kBlock - 1) / kBlock; }

/// Calls body(index, elements) for the blocks of a flat tensor, on all threads.
void for_each_block(int64_t elements, c10::function_ref<void(int64_t, Span)> body) {
  for_each_item(block_count(elements), kBlock, [&](int64_t index) {
    body(index, {index * kBlock, std::min(kBlock, elements - (index * kBlock))});
  });
}

HWY_INLINE Vector rounded(double value) { return splat(static_cast<float>(value)); }

// A short last vector takes the same instructions as the others, so position changes no result.
void adamw_update(In grad, const AdamwStep& step, Out weight, Out mean, Out variance) {
  const double mean_correction = 1 - std::pow(step.beta1, step.step);
  const double deviation_correction = std::sqrt(1 - std::pow(step.beta2, step.step));
  for_each_block(weight.numel(), [&](int64_t /*index*/, Span block) {
    const Row grads = Row(grad).from(block.first);
    const Row weights = Row(weight).from(block.first);
    const Row means = Row(mean).from(block.first);
    const Row variances = Row(variance).from(block.first);
    const Vector gradient_scale = rounded(step.gradient_scale);
    const Vector mean_rate = rounded(1 - step.beta1);
    const Vector variance_rate = rounded(1 - step.beta2);
    const Vector variance_decay = rounded(step.beta2);
    const Vector deviation_gain = rounded(1 / deviation_correction);
    const Vector eps = rounded(step.eps);
    const Vector weight_decay = rounded(1 - (step.lr * step.weight_decay));
    const Vector step_size = rounded(step.lr / mean_correction);
    for_each_vector(block.count, [&](Span at) {
      const Vector g = grads.load(at) * gradient_scale;
      const Vector m = hn::MulAdd(g - means.load(at), mean_rate, means.load(at));
      const Vector v = hn::MulAdd(g * variance_rate, g, variances.load(at) * variance_decay);
      const Vector direction = m / hn::MulAdd(hn::Sqrt(v), deviation_gain, eps);
      means.store(at, m);
      variances.store(at, v);
      weights.store(at, hn::NegMulAdd(direction, step_size, weights.load(at) * weight_decay));
    });
  });
}

void sum_of_squares(In tensor, Out sum) {
  std::vector<double> block_sums(block_count(tensor.numel()));
  for_each_block(tensor.numel(), [&](int64_t index, Span block) {
    const hn::ScalableTag<double> doubles;
    const Row values = Row(tensor).from(block.first);
    auto lower_sum = hn::Zero(doubles);
    auto upper_sum = hn::Zero(doubles);
    for_each_vector(block.count, [&](Span at) {
      const auto lower = hn::PromoteLowerTo(doubles, values.load(at));
      const auto upper = hn::PromoteUpperTo(doubles, values.load(at));
      lower_sum = hn::MulAdd(lower, lower, lower_sum);
      upper_sum = hn::MulAdd(upper, upper, upper_sum);
    });
    block_sums[index] = hn::ReduceSum(doubles, lower_sum + upper_sum);
  });
  *sum.data_ptr<double>() = std::accumulate(block_sums.begin(), block_sums.end(), 0.0);
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(adamw_update)
LOCKSTEP_EXPORT_KERNEL(sum_of_squares)
}  // namespace lockstep::ops::cpu
#endif
