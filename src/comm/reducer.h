#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/links.h"
#include "comm/operation.h"

namespace lockstep {

/// Runs one group's all-reduces and reduce-scatters in order, on a thread of its own. Each member
/// sums its share of the elements, in rank order, so the bits are those of thread ranks. The only
/// scratch is a few megabytes, whatever the size of the tensors.
class Reducer {
 public:
  Reducer(std::shared_ptr<Links> links, Membership membership, int tag);

  /// The future may hold LinkBroken. The operation is not read once the future is ready.
  std::future<void> start(std::shared_ptr<const Operation> operation);

 private:
  void serve(const std::stop_token& stop);
  void run(const Operation& operation, const std::stop_token& stop);

  /// Gives `result` the reduction of every member's `shares[rank]`.
  void reduce_own_share(const at::Tensor& result, const std::vector<at::Tensor>& shares,
                        Reduction reduction, const std::stop_token& stop);

  std::shared_ptr<Links> links_;
  Membership membership_;
  int tag_;
  std::vector<std::byte> scratch_;

  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::packaged_task<void(const std::stop_token&)>> queue_;
  std::jthread thread_;  ///< Last, so that it stops before the rest is destroyed.
};

}  // namespace lockstep
