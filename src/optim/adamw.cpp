#include "optim/adamw.h"

#include <ATen/ATen.h>

#include <utility>

#include "ops/adamw.h"

namespace lockstep {

AdamW::AdamW(OptimizerSettings settings, const Plan& plan, const std::vector<const Shard*>& shards)
    : settings_(std::move(settings)) {
  for (const Shard* shard : shards) {
    const at::Tensor& value = shard->value;
    entries_.push_back(
        {.shard = shard,
         .weight_decay = plan.param(shard->id).is_vector() ? 0 : settings_.weight_decay,
         .mean = at::zeros(value.sizes(), value.options()),
         .variance = at::zeros(value.sizes(), value.options())});
  }
}

void AdamW::apply(const Update& update) {
  for (const Entry& entry : entries_) {
    ops::adamw_update(entry.shard->value, entry.shard->grad, entry.mean, entry.variance,
                      {.lr = update.lr,
                       .beta1 = settings_.betas[0],
                       .beta2 = settings_.betas[1],
                       .eps = settings_.eps,
                       .weight_decay = entry.weight_decay,
                       .gradient_scale = update.gradient_scale,
                       .step = update.step});
  }
}

std::vector<StateTensor> AdamW::state() const {
  std::vector<StateTensor> tensors;
  for (const Entry& entry : entries_) {
    tensors.push_back({entry.shard, "mean", entry.mean});
    tensors.push_back({entry.shard, "variance", entry.variance});
  }
  return tensors;
}

}  // namespace lockstep
