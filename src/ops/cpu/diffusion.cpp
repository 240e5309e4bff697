#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/diffusion.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include <ATen/ATen.h>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/random.h"
#include "ops/cpu/vectors-inl.h"
#include "ops/diffusion_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_to(Row sums, Span at, Vector addend) { sums.store(at, sums.load(at) + addend); }

/// Calls body(token, sample, the thread's own sums of that sample), and then adds those up.
void sum_over_tokens(In x, Out sums, c10::function_ref<void(int64_t, int64_t, Row)> body) {
  const int64_t samples = x.size(1);
  const std::vector<Span> parts = split_work(x.size(0), samples * x.size(2));
  const at::Tensor part_sums = sums.new_zeros({std::ssize(parts), samples, sums.size(1)});
  const Rows own(part_sums);
  for_each_part(parts, [&](int64_t index, Span part) {
    for (int64_t token = part.first; token < part.end(); ++token) {
      for (int64_t sample = 0; sample < samples; ++sample) body(token, sample, own(index, sample));
    }
  });
  sums.copy_(part_sums.sum(0));
}

struct Moments {
  float mean;
  float reciprocal;

  HWY_INLINE Vector standardised(Vector x) const { return (x - splat(mean)) * splat(reciprocal); }
};

HWY_INLINE Moments moments_of(Row x, int64_t width, float eps) {
  Vector sum = splat(0);
  for_each_vector(width, [&](Span at) { sum += x.load(at); });
  const float mean = sum_of_lanes(sum) / static_cast<float>(width);
  Vector squares = splat(0);
  for_each_vector(width, [&](Span at) {
    const Vector apart =
        hn::IfThenElseZero(hn::FirstN(kFloats, at.count), x.load(at) - splat(mean));
    squares = hn::MulAdd(apart, apart, squares);
  });
  return {mean, 1 / std::sqrt((sum_of_lanes(squares) / static_cast<float>(width)) + eps)};
}

void modulated_norm(In x, In shift, In scale, double eps, Out y, Out moments) {
  const Rows inputs(x);
  const Rows outputs(y);
  const Rows shifts(shift);
  const Rows scales(scale);
  auto* all_moments = static_cast<Moments*>(moments.data_ptr());
  const int64_t samples = x.size(1);
  const int64_t width = x.size(2);
  for_each_item(x.size(0) * samples, width, [&](int64_t row) {
    const int64_t sample = row % samples;
    const Row input = inputs(row / samples, sample);
    const Row output = outputs(row / samples, sample);
    const Row own_shift = shifts(sample);
    const Row own_scale = scales(sample);
    const Moments own = all_moments[row] = moments_of(input, width, static_cast<float>(eps));
    for_each_vector(width, [&](Span at) {
      const Vector gain = own_scale.load(at) + splat(1);
      output.store(at, hn::MulAdd(own.standardised(input.load(at)), gain, own_shift.load(at)));
    });
  });
}

void modulated_norm_backward(In x, In scale, In moments, In y_grad, Out x_grad, Out sums) {
  const Rows inputs(x);
  const Rows scales(scale);
  const Rows output_grads(y_grad);
  const Rows input_grads(x_grad);
  const auto* all_moments = static_cast<const Moments*>(moments.const_data_ptr());
  const int64_t samples = x.size(1);
  const int64_t width = x.size(2);
  sum_over_tokens(x, sums, [&](int64_t token, int64_t sample, Row own_sums) {
    const Row input = inputs(token, sample);
    const Row output_grad = output_grads(token, sample);
    const Row input_grad = input_grads(token, sample);
    const Row own_scale = scales(sample);
    const Moments own = all_moments[(token * samples) + sample];
    Vector total = splat(0);
    Vector along_x = splat(0);
    for_each_vector(width, [&](Span at) {
      const Vector grad = output_grad.load(at);
      const Vector scale_grad = grad * own.standardised(input.load(at));
      const Vector gain = own_scale.load(at) + splat(1);
      add_to(own_sums, at, grad);
      add_to(own_sums.from(width), at, scale_grad);
      total = hn::MulAdd(grad, gain, total);
      along_x = hn::MulAdd(scale_grad, gain, along_x);
    });
    const Vector mean_grad = splat(sum_of_lanes(total) / static_cast<float>(width));
    const Vector pull = splat(sum_of_lanes(along_x) / static_cast<float>(width));
    for_each_vector(width, [&](Span at) {
      const Vector gain = own_scale.load(at) + splat(1);
      const Vector centred = hn::MulSub(output_grad.load(at), gain, mean_grad);
      const Vector grad = hn::NegMulAdd(own.standardised(input.load(at)), pull, centred);
      input_grad.store(at, grad * splat(own.reciprocal));
    });
  });
}

void gated_residual(In x, In branch, In bias, In gate, Out y) {
  const Rows inputs(x);
  const Rows branches(branch);
  const Rows gates(gate);
  const Rows outputs(y);
  const Row biases(bias);
  const int64_t samples = x.size(1);
  const int64_t width = x.size(2);
  for_each_item(x.size(0) * samples, width, [&](int64_t row) {
    const int64_t sample = row % samples;
    const Row input = inputs(row / samples, sample);
    const Row addend = branches(row / samples, sample);
    const Row output = outputs(row / samples, sample);
    const Row own_gate = gates(sample);
    for_each_vector(width, [&](Span at) {
      const Vector biased = addend.load(at) + biases.load(at);
      output.store(at, hn::MulAdd(biased, own_gate.load(at), input.load(at)));
    });
  });
}

void gated_residual_backward(In branch, In gate, In y_grad, Out branch_grad, Out sums) {
  const Rows branches(branch);
  const Rows gates(gate);
  const Rows output_grads(y_grad);
  const Rows branch_grads(branch_grad);
  const int64_t width = branch.size(2);
  sum_over_tokens(branch, sums, [&](int64_t token, int64_t sample, Row own_sums) {
    const Row addend = branches(token, sample);
    const Row output_grad = output_grads(token, sample);
    const Row addend_grad = branch_grads(token, sample);
    const Row own_gate = gates(sample);
    for_each_vector(width, [&](Span at) {
      const Vector grad = output_grad.load(at);
      addend_grad.store(at, grad * own_gate.load(at));
      add_to(own_sums, at, grad);
      add_to(own_sums.from(width), at, grad * addend.load(at));
    });
  });
}

/// GELU(x) / x
HWY_INLINE Vector openness_at(Vector x) {
  const Vector cubic = hn::MulAdd(x * x, splat(kGeluSlope * kGeluCubic), splat(kGeluSlope)) * x;
  const Vector power = exponential(hn::Neg(hn::Abs(cubic)));
  return hn::IfThenElse(x < splat(0), power, splat(1)) / (splat(1) + power);
}

void biased_gelu(In x, In bias, Out y) {
  const Rows inputs(x);
  const Rows outputs(y);
  const Row biases(bias);
  const int64_t width = x.size(1);
  for_each_item(x.size(0), width, [&](int64_t row) {
    const Row input = inputs(row);
    const Row output = outputs(row);
    for_each_vector(width, [&](Span at) {
      const Vector biased = input.load(at) + biases.load(at);
      output.store(at, biased * openness_at(biased));
    });
  });
}

void biased_gelu_backward(In x, In bias, In y_grad, Out x_grad, Out bias_grad) {
  const Rows inputs(x);
  const Rows output_grads(y_grad);
  const Rows input_grads(x_grad);
  const Row biases(bias);
  const int64_t width = x.size(1);
  const at::Tensor sums = bias.new_empty({1, width});
  sum_over_tokens(x.unsqueeze(1), sums, [&](int64_t row, int64_t /*sample*/, Row own_sums) {
    const Row input = inputs(row);
    const Row output_grad = output_grads(row);
    const Row input_grad = input_grads(row);
    for_each_vector(width, [&](Span at) {
      const Vector biased = input.load(at) + biases.load(at);
      const Vector openness = openness_at(biased);
      const Vector steepness =
          hn::MulAdd(biased * biased, splat(3 * kGeluSlope * kGeluCubic), splat(kGeluSlope));
      const Vector slope = openness * hn::MulAdd(biased * steepness, splat(1) - openness, splat(1));
      const Vector grad = output_grad.load(at) * slope;
      input_grad.store(at, grad);
      add_to(own_sums, at, grad);
    });
  });
  if (bias_grad.defined()) bias_grad.add_(sums[0]);
}

void normal_draws(In keys, Out draws) {
  const Rows outputs(draws);
  const auto* key = keys.const_data_ptr<int64_t>();
  const int64_t count = draws.size(1);
  for_each_item(draws.size(0), count, [&](int64_t row) {
    for_each_vector(count, [&](Span at) {
      std::array<float, kLanes> high;
      std::array<float, kLanes> low;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const uint64_t bits = random_bits(key[row], at.first + lane);
        high[lane] = static_cast<float>(static_cast<uint32_t>(bits >> 32));
        low[lane] = static_cast<float>(static_cast<uint32_t>(bits));
      }
      const Vector radius = (hn::LoadU(kFloats, high.data()) + splat(1)) * splat(0x1p-32F);
      const Vector angle =
          hn::LoadU(kFloats, low.data()) * splat(0x1p-31F * std::numbers::pi_v<float>);
      const Vector length = hn::Sqrt(hn::Abs(hn::Log(kFloats, radius)) * splat(2));
      outputs(row).store(at, length * hn::Cos(kFloats, angle));
    });
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(modulated_norm)
LOCKSTEP_EXPORT_KERNEL(modulated_norm_backward)
LOCKSTEP_EXPORT_KERNEL(gated_residual)
LOCKSTEP_EXPORT_KERNEL(gated_residual_backward)
LOCKSTEP_EXPORT_KERNEL(biased_gelu)
LOCKSTEP_EXPORT_KERNEL(biased_gelu_backward)
LOCKSTEP_EXPORT_KERNEL(normal_draws)
}  // namespace lockstep::ops::cpu
#endif
