#include "models/forward_context.h"

#include <ATen/ATen.h>

#include <span>
#include <utility>

#include "base/random.h"

namespace lockstep {

ForwardContext::ForwardContext(const ParamStore& store, const Groups& groups, TokenBatch batch,
                               const RopeConfig& rope, std::optional<TrainingStep> training)
    : store_(store),
      groups_(groups),
      batch_(std::move(batch)),
      training_(std::move(training)),
      tensor_group_(&groups.along(Axis::tensor)) {
  const at::Tensor positions = batch_.positions(Tokens::context).to(at::kFloat);
  const at::Tensor angles = at::outer(positions, at::tensor(rope.frequencies));
  rotation_ = {.cos = on_device(angles.cos().mul_(rope.amplitude)),
               .sin = on_device(angles.sin().mul_(rope.amplitude)),
               .pairing = rope.pairing};
}

Group& ForwardContext::along(Axis axis) const {
  return axis == Axis::tensor ? *tensor_group_ : groups_.along(axis);
}

const ForwardContext& ForwardContext::without_tensor_ranks() const {
  if (!without_tensor_ranks_) {
    without_tensor_ranks_ = std::make_shared<ForwardContext>(*this);
    // A rank's only counterpart on its own stage is itself.
    without_tensor_ranks_->tensor_group_ = &groups_.across_stages({groups_.stage()});
  }
  return *without_tensor_ranks_;
}

ops::Rotation ForwardContext::rotation(int64_t first_channel) const {
  ops::Rotation rotation = rotation_;
  rotation.first_channel = first_channel;
  return rotation;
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
  if (training_) training_->on_routing({name, batch_, scores, experts});
  return experts;
}

}  // namespace lockstep
