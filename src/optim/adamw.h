#pragma once

#include <vector>

#include "optim/optimizer.h"

namespace lockstep {

/// torch.optim.AdamW on the given shards, which needs no communication. Vectors do not decay.
class AdamW final : public Optimizer {
 public:
  AdamW(OptimizerSettings settings, const Plan& plan, const std::vector<const Shard*>& shards);

  void apply(const Update& update) override;
  std::vector<StateTensor> state() const override;

 private:
  struct Entry {
    const Shard* shard;
    double weight_decay;
    at::Tensor mean;
    at::Tensor variance;
  };

  OptimizerSettings settings_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep
