#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "comm/group.h"
#include "plan/plan.h"

namespace lockstep {

/// The groups that one rank belongs to under a plan. All ranks construct theirs together.
class Groups {
 public:
  Groups(const Plan& plan, World& world);

  int rank() const { return rank_; }
  int stage() const { return stage_; }
  at::Device device() const { return device_; }

  Group& along(Axis axis) const { return *axes_[static_cast<size_t>(axis)]; }

  /// This rank's counterparts on the stages that share a parameter.
  Group& across_stages(const std::vector<int>& stages) const { return *shared_.at(stages); }

  /// Pairs of neighbouring stages: the sender is member 0 and the receiver member 1.
  Group& outgoing(Direction direction) const { return *outgoing_.at(direction); }
  Group& incoming(Direction direction) const { return *incoming_.at(direction); }

  /// Returns when every rank has called it.
  void barrier(std::string_view label) const;

 private:
  void make_channels(const Plan& plan, World& world, Direction direction);

  int rank_;
  int stage_;
  at::Device device_;
  std::vector<std::unique_ptr<Group>> axes_;
  std::map<std::vector<int>, std::unique_ptr<Group>> shared_;
  std::map<Direction, std::unique_ptr<Group>> outgoing_;
  std::map<Direction, std::unique_ptr<Group>> incoming_;
};

/// The axis along which a group of this name lies.
Axis axis_of_group(std::string_view name);

}  // namespace lockstep
