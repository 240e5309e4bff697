#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/config.h"
#include "models/token_batch.h"
#include "ops/dropout.h"
#include "ops/rope.h"
#include "ops/routing.h"
#include "parallel/expert_traffic.h"
#include "parallel/groups.h"
#include "parallel/store.h"

namespace lockstep {

class CachedPass;

/// A top-k choice, among experts or by an indexer, for a micro-batch's local tokens.
struct RoutingChoice {
  const std::string& name;
  const TokenBatch& batch;
  at::Tensor scores;   ///< fp32 [tokens, experts]; of an indexer, only the best few
  at::Tensor experts;  ///< int64 [tokens, top_k]
};

/// What a pass needs in training and not in evaluation.
struct TrainingStep {
  int64_t seed = 0;
  int64_t step = 0;
  /// The objective is the sum over terms of numerator × scale.
  std::map<std::string, double> term_scales;
  std::function<void(const RoutingChoice&)> on_routing;
  AssumedRouting assumed_routing = AssumedRouting::balanced;
};

/// All that blocks see of one rank and one micro-batch. It lives until the backward pass has ended.
class ForwardContext {
 public:
  ForwardContext(const ParamStore& store, const Groups& groups, TokenBatch batch,
                 const RopeConfig& rope, std::optional<TrainingStep> training,
                 const CachedPass* cache = nullptr);

  const TokenBatch& batch() const { return batch_; }
  const ops::Weight& weight(ParamId id) const { return store_.weight(id); }
  Group& along(Axis axis) const;

  /// Null unless the batch continues sequences whose earlier tokens are in a cache.
  const CachedPass* cache() const { return cache_; }
  /// For these queries against all keys: the batch's, or else the cache's.
  std::shared_ptr<const ops::KeyRanges> causal_mask(Tokens queries,
                                                    std::optional<int64_t> window) const;

  /// For a block that this rank holds whole: the same, but alone on the tensor axis.
  const ForwardContext& without_tensor_ranks() const;

  at::Tensor on_device(const at::Tensor& host) const;

  /// For the context tokens, with the model's RoPE or with another.
  ops::Rotation rotation(int64_t first_channel) const;
  ops::Rotation rotation(const RopeConfig& rope, int64_t first_channel) const;
  /// For int64 positions on the host.
  ops::Rotation rotation_at(const RopeConfig& rope, const at::Tensor& positions) const;

  bool is_training() const { return training_.has_value(); }
  AssumedRouting assumed_routing() const {
    return training_ ? training_->assumed_routing : AssumedRouting::balanced;
  }
  /// Unset in evaluation, and for a term that is not part of the objective.
  std::optional<double> scale_of(const std::string& term) const;

  /// Draws that depend on the seed, the purpose, the step and the token; none in evaluation.
  ops::Dropout dropout(double rate, const std::string& purpose, Tokens tokens) const;

  /// ops::choose_experts, in view of the run's observers.
  at::Tensor choose_experts(const std::string& name, const at::Tensor& scores,
                            const ops::ExpertChoice& choice) const;
  /// Shows them a choice that was made otherwise, for the local or the context tokens.
  void report_choice(const std::string& name, const at::Tensor& scores,
                     const at::Tensor& chosen) const;

 private:
  const ParamStore& store_;
  const Groups& groups_;
  TokenBatch batch_;
  /// The model's, then those that layers have asked for.
  mutable std::vector<std::pair<RopeConfig, ops::Rotation>> rotations_;
  std::optional<TrainingStep> training_;
  const CachedPass* cache_;
  Group* tensor_group_;
  mutable std::shared_ptr<ForwardContext> without_tensor_ranks_;  ///< Made on first use.
};

}  // namespace lockstep
