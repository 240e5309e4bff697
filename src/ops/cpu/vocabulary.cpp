#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/vocabulary.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

void look_up(In table, In rows, Out y) {
  const Rows entries(table);
  const Rows outputs(y);
  const auto* row_of_token = rows.const_data_ptr<int64_t>();
  const int64_t size = table.size(0);
  const int64_t width = table.size(1);
  for_each_item(y.size(0), width, [&](int64_t token) {
    const int64_t row = row_of_token[token];
    const bool held = row >= 0 && row < size;
    for_each_vector(
        width, [&](Span at) { outputs(token).store(at, held ? entries(row).load(at) : splat(0)); });
  });
}

// Each thread owns some of the table's rows, so every row is summed in the order of the tokens.
void look_up_backward(In y_grad, In rows, Out table_grad) {
  const Rows output_grads(y_grad);
  const Rows entry_grads(table_grad);
  const auto* row_of_token = rows.const_data_ptr<int64_t>();
  const int64_t tokens = y_grad.size(0);
  const int64_t width = y_grad.size(1);
  for_each_part(split_work(table_grad.size(0), width), [&](int64_t /*index*/, Span owned) {
    for (int64_t token = 0; token < tokens; ++token) {
      if (row_of_token[token] < owned.first || row_of_token[token] >= owned.end()) continue;
      const Row sum = entry_grads(row_of_token[token]);
      for_each_vector(width,
                      [&](Span at) { sum.store(at, sum.load(at) + output_grads(token).load(at)); });
    }
  });
}

HWY_INLINE Vector load_logits(Row logits, Span at) {
  if (at.count == kLanes) return logits.load(at);
  return hn::IfThenElse(hn::FirstN(kFloats, at.count), logits.load(at), splat(-kInfinity));
}

float row_log_sum_exp(Row logits, int64_t size) {
  Vector maxima = splat(-kInfinity);
  for_each_vector(size, [&](Span at) { maxima = hn::Max(maxima, load_logits(logits, at)); });
  const float maximum = hn::ReduceMax(kFloats, maxima);
  // In one long fp32 sum, a likely token would swallow the many unlikely ones.
  constexpr int64_t kRun = 512;
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Vector sum = splat(0);
    for_each_vector(std::min(kRun, size - first), [&](Span at) {
      sum += exponential(load_logits(logits.from(first), at) - splat(maximum));
    });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(maximum + std::log(total));
}

void log_sum_exp(In logits, Out result) {
  const Rows rows(logits);
  auto* totals = result.data_ptr<float>();
  const int64_t size = logits.size(1);
  for_each_item(logits.size(0), size,
                [&](int64_t token) { totals[token] = row_log_sum_exp(rows(token), size); });
}

void cross_entropy(In log_sum_exp, In columns, std::optional<double> gradient_scale, Out logits,
                   Out losses) {
  const auto* totals = log_sum_exp.const_data_ptr<float>();
  const auto* column_of_token = columns.const_data_ptr<int64_t>();
  auto* all_logits = logits.data_ptr<float>();
  auto* loss_of_token = losses.data_ptr<float>();
  const int64_t size = logits.size(1);
  for_each_item(logits.size(0), size, [&](int64_t token) {
    float* values = all_logits + (token * size);
    const int64_t column = column_of_token[token];
    const bool held = column >= 0 && column < size;
    loss_of_token[token] = held ? totals[token] - values[column] : 0;
    if (!gradient_scale) return;
    const auto scale = static_cast<float>(*gradient_scale);
    const Vector total = splat(totals[token]);
    const Row row(values);
    for_each_vector(
        size, [&](Span at) { row.store(at, exponential(row.load(at) - total) * splat(scale)); });
    if (held) values[column] = std::expm1(-loss_of_token[token]) * scale;
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(look_up)
LOCKSTEP_EXPORT_KERNEL(look_up_backward)
LOCKSTEP_EXPORT_KERNEL(log_sum_exp)
LOCKSTEP_EXPORT_KERNEL(cross_entropy)
}  // namespace lockstep::ops::cpu
#endif
