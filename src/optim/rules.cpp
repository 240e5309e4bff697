#include "optim/rules.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "optim/strided_rows.h"

namespace lockstep {
namespace {

const at::Tensor& statistic_of(const Statistics& statistics, const std::string& name,
                               at::ScalarType dtype, int64_t size) {
  const auto found = statistics.find(name);
  if (found == statistics.end()) {
    throw Error("an update rule needs the statistic '{}', which this step did not report", name);
  }
  const at::Tensor& values = found->second;
  if (values.scalar_type() != dtype || values.dim() != 1 || values.size(0) != size) {
    throw Error("the statistic '{}' must be {} [{}], but is {} {}", name, at::toString(dtype), size,
                at::toString(values.scalar_type()), values.sizes().vec());
  }
  return values;
}

/// The rows of a logical [rows, 1] column that belong to a box.
at::Tensor beside(const at::Tensor& column, const HeldBox& held) {
  return column.slice(0, held.box.rows.begin, held.box.rows.end);
}

void balance(const BalanceRule& rule, double rate, const Plan& plan, const Statistics& statistics,
             const ParamStore& store) {
  const Shard* bias = store.find(rule.bias);
  if (bias == nullptr) return;
  const int64_t experts = plan.param(rule.bias).rows();
  const at::Tensor& load = statistic_of(statistics, rule.statistic, at::kLong, experts);
  // Compared as integers: a rounded mean could equal a load that differs from it.
  const at::Tensor change = (load.sum() - load * experts).sign().to(at::kFloat).mul_(rate);
  for (const HeldBox& held : bias->holding.boxes) {
    rows_of(bias->value, held).add_(beside(change.unsqueeze(1), held));
  }
}

void clip_logits(const LogitClipRule& rule, double threshold, const Plan& plan,
                 const Statistics& statistics, const ParamStore& store) {
  for (const LogitClipRule::Target& target : rule.targets) {
    const Shard* shard = store.find(target.param);
    if (shard == nullptr) continue;
    const int64_t heads = target.rows.repeats;
    const at::Tensor& largest = statistic_of(statistics, rule.statistic, at::kFloat, heads);
    // Exactly 1 for a head below the threshold.
    const at::Tensor ratio = at::full_like(largest, threshold).div_(largest.clamp_min(threshold));
    const at::Tensor factors = at::ones({plan.param(target.param).rows(), 1}, largest.options());
    view_rows(factors, target.rows).copy_(ratio.pow(target.power).view({heads, 1, 1}));
    for (const HeldBox& held : shard->holding.boxes) {
      rows_of(shard->value, held).mul_(beside(factors, held));
    }
  }
}

}  // namespace

void apply_rules(const Recipe& recipe, const Plan& plan, const Statistics& statistics,
                 const ParamStore& store) {
  if (const auto& threshold = recipe.optimizer.qk_clip) {
    for (const LogitClipRule& rule : plan.model.clip_rules) {
      clip_logits(rule, *threshold, plan, statistics, store);
    }
  }
  if (recipe.moe.bias_update_rate > 0) {
    for (const BalanceRule& rule : plan.model.balance_rules) {
      balance(rule, recipe.moe.bias_update_rate, plan, statistics, store);
    }
  }
}

}  // namespace lockstep
