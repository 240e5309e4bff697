#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

enum class Reduction : uint8_t { sum, max };

/// An operation in flight. It keeps its tensors alive until it has been waited for.
class [[nodiscard]] Handle {
 public:
  /// An operation that is already complete.
  Handle() = default;
  explicit Handle(std::function<void()> finish) : finish_(std::move(finish)) {}

  /// Blocks until the result is in place, then lets go of the tensors. Later calls do nothing.
  void wait();

 private:
  std::function<void()> finish_;
};

/// Some ranks that talk to each other. Members issue the same collectives in the same order; they
/// may have several in flight and wait for them in any order. Tensors must be contiguous, and are
/// not touched by autograd. `label` names the operation in errors and traces. In a group of one a
/// collective only copies, so callers need no branch. A failure on any rank aborts every wait.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// In place. Every member ends with the same bits.
  virtual Handle all_reduce(const at::Tensor& tensor, Reduction reduction,
                            std::string_view label) = 0;

  /// `output` has size() times the elements of `input`, in rank order.
  virtual Handle all_gather(const at::Tensor& output, const at::Tensor& input,
                            std::string_view label) = 0;

  /// Sums. `input` has size() times the elements of `output`, in rank order.
  virtual Handle reduce_scatter(const at::Tensor& output, const at::Tensor& input,
                                std::string_view label) = 0;

  /// Member i gets the next `input_rows[i]` rows of `input`, and fills the next `output_rows[i]`
  /// rows of `output`. Counts may be zero.
  virtual Handle all_to_all(const at::Tensor& output, const at::Tensor& input,
                            const std::vector<int64_t>& output_rows,
                            const std::vector<int64_t>& input_rows, std::string_view label) = 0;

  /// Unbuffered: waiting for a send blocks until the peer has started its receive. Messages from
  /// one member to another arrive in order. Use a group of its own for each direction.
  virtual Handle send(const at::Tensor& tensor, int peer, std::string_view label) = 0;
  virtual Handle receive(const at::Tensor& tensor, int peer, std::string_view label) = 0;
};

/// One rank's view of all the ranks of a run.
class World {
 public:
  virtual ~World() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Where this rank's tensors, and all that it gives to a Group, live.
  virtual at::Device device() const = 0;

  /// The group of `members` (world ranks, this one among them, in group order). Every member asks
  /// once with the same name and list, and may block until the others do.
  virtual std::unique_ptr<Group> make_group(const std::string& name,
                                            const std::vector<int>& members) = 0;
};

}  // namespace lockstep
