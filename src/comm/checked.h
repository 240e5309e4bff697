#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/group.h"
#include "comm/operation.h"

namespace lockstep {

/// One rank's place in a group.
struct Membership {
  std::string name;
  std::vector<int> members;  ///< World ranks, in group order.
  int rank = 0;              ///< This rank's index in `members`.
  std::string key;           ///< The same on every member, and on no other group of the world.
};

/// What all transports share: each call is checked, named in traces, and handed over as data.
/// The output may not overlap the input, unless the group has one member or an all-gather's input
/// is this member's own part of the output.
class CheckedGroup : public Group {
 public:
  explicit CheckedGroup(Membership membership) : membership_(std::move(membership)) {}

  int rank() const final { return membership_.rank; }
  int size() const final { return static_cast<int>(membership_.members.size()); }

  Handle all_reduce(const at::Tensor& tensor, Reduction reduction, std::string_view label) final;
  Handle all_gather(const at::Tensor& output, const at::Tensor& input,
                    std::string_view label) final;
  Handle reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                        std::string_view label) final;
  Handle all_to_all(const at::Tensor& output, const at::Tensor& input,
                    const std::vector<int64_t>& output_rows, const std::vector<int64_t>& input_rows,
                    std::string_view label) final;
  Handle send(const at::Tensor& tensor, int peer, std::string_view label) final;
  Handle receive(const at::Tensor& tensor, int peer, std::string_view label) final;

 protected:
  const Membership& membership() const { return membership_; }

 private:
  /// Starts an operation that has passed `check_operation`, without waiting for any peer.
  virtual Handle start(Operation operation) = 0;

  Handle issue(Operation operation);

  Membership membership_;
};

/// A group of one, whose collectives only copy. It works on any device.
std::unique_ptr<Group> make_solo_group();

/// What all worlds share: member lists are checked, and a group of one needs no transport.
class CheckedWorld : public World {
 public:
  CheckedWorld(int rank, int size, at::Device device) : rank_(rank), size_(size), device_(device) {}

  int rank() const final { return rank_; }
  int size() const final { return size_; }
  at::Device device() const final { return device_; }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& members) final;

 private:
  /// Makes a group of two or more.
  virtual std::unique_ptr<Group> connect(Membership membership) = 0;

  int rank_;
  int size_;
  at::Device device_;
  std::map<std::string, int> times_made_;  ///< A later run in this world may ask for a name again.
};

}  // namespace lockstep
