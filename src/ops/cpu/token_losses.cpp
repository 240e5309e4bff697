#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/token_losses.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>

#include "ops/cpu/vectors-inl.h"
#include "ops/token_loss_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// Lanes past the row's end are −∞.
HWY_INLINE Vector load_padded(Row logits, Span at) {
  if (at.count == kLanes) return logits.load(at);
  return hn::IfThenElse(hn::FirstN(kFloats, at.count), logits.load(at), splat(-kInfinity));
}

float largest(Row logits, int64_t size) {
  Vector maxima = splat(-kInfinity);
  for_each_vector(size, [&](Span at) { maxima = hn::Max(maxima, load_padded(logits, at)); });
  return hn::ReduceMax(kFloats, maxima);
}

/// The sum of term(span). In one long fp32 sum, a likely token would swallow the many unlikely.
template <typename Term>
HWY_INLINE double careful_sum(int64_t size, const Term& term) {
  constexpr int64_t kRun = 512;
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    Vector sum = splat(0);
    for_each_vector(std::min(kRun, size - first),
                    [&](Span at) { sum += term(Span{first + at.first, at.count}); });
    total += sum_of_lanes(sum);
  }
  return total;
}

/// Replaces each logit by exp(logit − maximum), and returns their sum.
double exponentiate(Row logits, int64_t size, float maximum) {
  return careful_sum(size, [&](Span at) {
    const Vector power = exponential(load_padded(logits, at) - splat(maximum));
    logits.store(at, power);
    return power;
  });
}

void softmax_rows(Out logits) {
  const Rows rows(logits);
  const int64_t size = logits.size(1);
  for_each_item(logits.size(0), size, [&](int64_t token) {
    const Row row = rows(token);
    const Vector factor =
        splat(static_cast<float>(1 / exponentiate(row, size, largest(row, size))));
    for_each_vector(size, [&](Span at) { row.store(at, row.load(at) * factor); });
  });
}

/// `wanted` is a distribution, or null for the label alone.
void score_token(float* logits, int64_t size, int64_t label, float* wanted, float* scores) {
  const Row row(logits);
  const float maximum = largest(row, size);
  const float of_label = logits[label] - maximum;
  scores[kHitColumn] =
      of_label == 0 && std::find(logits, logits + label, maximum) == logits + label ? 1 : 0;
  double expected = of_label;
  if (wanted != nullptr) {
    expected = careful_sum(
        size, [&](Span at) { return Row(wanted).load(at) * (row.load(at) - splat(maximum)); });
  }

  const double total = exponentiate(row, size, maximum);
  scores[kLossColumn] = static_cast<float>(std::log(total) - expected);
  scores[kProbabilityColumn] = static_cast<float>(std::exp(of_label) / total);
  const Vector factor = splat(static_cast<float>(1 / total));
  if (wanted != nullptr) {
    for_each_vector(size, [&](Span at) {
      row.store(at, hn::MulSub(row.load(at), factor, Row(wanted).load(at)));
    });
  } else {
    for_each_vector(size, [&](Span at) { row.store(at, row.load(at) * factor); });
    logits[label] = std::expm1(-scores[kLossColumn]);
  }
}

void score_tokens(const LossTargets& targets, Out logits, Out scores) {
  const int64_t size = logits.size(1);
  const auto* labels = targets.labels.const_data_ptr<int64_t>();
  const bool is_soft = targets.distributions.defined();
  float* distributions = is_soft ? targets.distributions.data_ptr<float>() : nullptr;
  const int64_t* distribution_of =
      is_soft ? targets.distribution_of_token.const_data_ptr<int64_t>() : nullptr;
  auto* all_logits = logits.data_ptr<float>();
  auto* all_scores = scores.data_ptr<float>();
  for_each_item(logits.size(0), size, [&](int64_t token) {
    float* wanted = is_soft ? distributions + (distribution_of[token] * size) : nullptr;
    score_token(all_logits + (token * size), size, labels[token], wanted,
                all_scores + (token * kScoreColumns));
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(softmax_rows)
LOCKSTEP_EXPORT_KERNEL(score_tokens)
}  // namespace lockstep::ops::cpu
#endif
