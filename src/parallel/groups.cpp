#include "parallel/groups.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

std::unique_ptr<Group> make_group(World& world, std::string_view kind,
                                  const std::vector<int>& members) {
  return world.make_group(fmt::format("{} from rank {}", kind, members.front()), members);
}

std::vector<int> counterparts(const Plan& plan, int rank, std::vector<int> stages) {
  const std::vector<int> pipeline = plan.mesh.members(Axis::pipeline, rank);
  for (int& member : stages) member = pipeline[member];
  return stages;
}

}  // namespace

// Making a group blocks until its members join, so all ranks go through them in one order.
Groups::Groups(const Plan& plan, World& world)
    : rank_(world.rank()), stage_(plan.mesh.index(Axis::pipeline, rank_)), device_(world.device()) {
  for (int index = 0; index < kAxisCount; ++index) {
    const auto axis = static_cast<Axis>(index);
    axes_.push_back(make_group(world, name_of(axis), plan.mesh.members(axis, rank_)));
  }
  for (const auto& stages : std::set(plan.param_stages.begin(), plan.param_stages.end())) {
    if (!std::ranges::binary_search(stages, stage_)) continue;
    const std::string kind = fmt::format("stages {}", fmt::join(stages, "+"));
    shared_[stages] = make_group(world, kind, counterparts(plan, rank_, stages));
  }
  make_channels(plan, world, Direction::forward);
  make_channels(plan, world, Direction::backward);
}

void Groups::make_channels(const Plan& plan, World& world, Direction direction) {
  const int stages = plan.pipeline.stages;
  // With several chunks the last stage also feeds the first.
  const int links = plan.pipeline.chunks > 1 ? stages : stages - 1;
  const bool is_forward = direction == Direction::forward;
  for (int link = 0; link < links; ++link) {
    std::vector<int> ends{link, (link + 1) % stages};
    if (!is_forward) std::swap(ends[0], ends[1]);
    if (stage_ != ends[0] && stage_ != ends[1]) continue;
    auto& channels = stage_ == ends[0] ? outgoing_ : incoming_;
    channels[direction] = make_group(world, is_forward ? "activations" : "gradients",
                                     counterparts(plan, rank_, ends));
  }
}

Axis axis_of_group(std::string_view name) {
  const std::string_view kind = name.substr(0, name.find(' '));
  for (int index = 0; index < kAxisCount; ++index) {
    if (name_of(static_cast<Axis>(index)) == kind) return static_cast<Axis>(index);
  }
  return Axis::pipeline;
}

void Groups::barrier(std::string_view label) const {
  const at::Tensor token = at::zeros({1}, at::TensorOptions(device_));
  along(Axis::world).all_reduce(token, Reduction::sum, label).wait();
  // On an accelerator, waiting only orders the stream; reading the result blocks the host.
  token.item<float>();
}

}  // namespace lockstep
