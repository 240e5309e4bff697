#include "models/forward_context.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/random.h"
#include "models/kv_cache.h"
#include "models/rotation.h"
#include "ops/upload.h"

namespace lockstep {

ForwardContext::ForwardContext(const ParamStore& store, const Groups& groups, TokenBatch batch,
                               const RopeConfig& rope, std::optional<TrainingStep> training,
                               const CachedPass* cache)
    : store_(store),
      groups_(groups),
      batch_(std::move(batch)),
      training_(std::move(training)),
      cache_(cache),
      tensor_group_(&groups.along(Axis::tensor)) {
  rotations_.emplace_back(rope, rotation_at(rope, batch_.positions(Tokens::context)));
}

Group& ForwardContext::along(Axis axis) const {
  return axis == Axis::tensor ? *tensor_group_ : groups_.along(axis);
}

std::shared_ptr<const ops::KeyRanges> ForwardContext::causal_mask(
    Tokens queries, std::optional<int64_t> window) const {
  return cache_ != nullptr ? cache_->causal_mask(batch_.indices(queries), window)
                           : batch_.causal_mask(queries, window);
}

const ForwardContext& ForwardContext::without_tensor_ranks() const {
  if (!without_tensor_ranks_) {
    without_tensor_ranks_ = std::make_shared<ForwardContext>(*this);
    // A rank's only counterpart on its own stage is itself.
    without_tensor_ranks_->tensor_group_ = &groups_.across_stages({groups_.stage()});
  }
  return *without_tensor_ranks_;
}

at::Tensor ForwardContext::on_device(const at::Tensor& host) const {
  return ops::upload(host, groups_.device());
}

ops::Rotation ForwardContext::rotation(int64_t first_channel) const {
  return rotation(rotations_.front().first, first_channel);
}

ops::Rotation ForwardContext::rotation(const RopeConfig& rope, int64_t first_channel) const {
  auto known = std::ranges::find(rotations_, rope, [](const auto& entry) { return entry.first; });
  if (known == rotations_.end()) {
    known = rotations_.emplace(known, rope, rotation_at(rope, batch_.positions(Tokens::context)));
  }
  ops::Rotation rotation = known->second;
  rotation.first_channel = first_channel;
  return rotation;
}

ops::Rotation ForwardContext::rotation_at(const RopeConfig& rope,
                                          const at::Tensor& positions) const {
  return rope_rotation(rope, positions, groups_.device());
}

std::optional<double> ForwardContext::scale_of(const std::string& term) const {
  if (!training_ || !training_->term_scales.contains(term)) return std::nullopt;
  return training_->term_scales.at(term);
}

ops::Dropout ForwardContext::dropout(double rate, const std::string& purpose, Tokens tokens) const {
  if (!training_ || rate == 0) return {};
  const RandomStream stream(training_->seed, purpose, training_->step);
  const at::Tensor keys = batch_.numbers(tokens);
  for (int64_t& key : std::span(keys.data_ptr<int64_t>(), keys.numel())) {
    key = static_cast<int64_t>(stream.bits(key));
  }
  return {.rate = rate, .token_keys = on_device(keys)};
}

at::Tensor ForwardContext::choose_experts(const std::string& name, const at::Tensor& scores,
                                          const ops::ExpertChoice& choice) const {
  const at::Tensor experts = ops::choose_experts(scores, choice);
  report_choice(name, scores, experts);
  return experts;
}

void ForwardContext::report_choice(const std::string& name, const at::Tensor& scores,
                                   const at::Tensor& chosen) const {
  if (!training_) return;
  const int64_t local = batch_.count(Tokens::local);
  const int64_t first = scores.size(0) > local ? local * groups_.along(Axis::tensor).rank() : 0;
  training_->on_routing(
      {name, batch_, scores.narrow(0, first, local), chosen.narrow(0, first, local)});
}

}  // namespace lockstep
