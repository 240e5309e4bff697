#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include <ATen/ATen.h>
#include <cmath>
#include <vector>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void rms_norm(In x, In weight, double eps, Out y, Out reciprocal) {
  const Rows inputs(x);
  const Rows outputs(y);
  const Row gains(weight);
  auto* factors = reciprocal.data_ptr<float>();
  const int64_t heads = x.size(1);
  const int64_t width = x.size(2);
  for_each_item(reciprocal.numel(), width, [&](int64_t row) {
    const Row input = inputs(row / heads, row % heads);
    const Row output = outputs(row / heads, row % heads);
    const float mean_square = dot(input, input, width) / static_cast<float>(width);
    factors[row] = 1 / std::sqrt(mean_square + static_cast<float>(eps));
    const Vector factor = splat(factors[row]);
    for_each_vector(width,
                    [&](Span at) { output.store(at, input.load(at) * factor * gains.load(at)); });
  });
}

struct NormRow {
  Row x;
  Row y_grad;
  Row x_grad;
  float reciprocal = 0;
};

void row_backward(const NormRow& row, Row gains, Row gain_grads, int64_t width) {
  const Vector factor = splat(row.reciprocal);
  Vector along_x = splat(0);
  for_each_vector(width, [&](Span at) {
    const Vector gain_grad = row.y_grad.load(at) * (row.x.load(at) * factor);
    gain_grads.store(at, gain_grads.load(at) + gain_grad);
    along_x = hn::MulAdd(gain_grad, gains.load(at), along_x);
  });
  const Vector pull = splat(sum_of_lanes(along_x) / static_cast<float>(width)) * factor;
  for_each_vector(width, [&](Span at) {
    const Vector normed_grad = row.y_grad.load(at) * gains.load(at);
    row.x_grad.store(at, hn::NegMulAdd(row.x.load(at), pull, normed_grad) * factor);
  });
}

void rms_norm_backward(In x, In weight, In reciprocal, In y_grad, Out x_grad, Out weight_grad) {
  const Rows inputs(x);
  const Rows output_grads(y_grad);
  const Rows input_grads(x_grad);
  const Row gains(weight);
  const auto* factors = reciprocal.const_data_ptr<float>();
  const int64_t heads = x.size(1);
  const int64_t width = x.size(2);
  const std::vector<Span> parts = split_work(reciprocal.numel(), width);
  const at::Tensor part_grads = weight.new_zeros({std::ssize(parts), width});
  for_each_part(parts, [&](int64_t index, Span part) {
    const Row gain_grads = Rows(part_grads)(index);
    for (int64_t row = part.first; row < part.end(); ++row) {
      const int64_t token = row / heads;
      const int64_t head = row % heads;
      row_backward(
          {inputs(token, head), output_grads(token, head), input_grads(token, head), factors[row]},
          gains, gain_grads, width);
    }
  });
  if (weight_grad.defined()) weight_grad.add_(part_grads.sum(0));
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(rms_norm)
LOCKSTEP_EXPORT_KERNEL(rms_norm_backward)
}  // namespace lockstep::ops::cpu
#endif
