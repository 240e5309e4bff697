#include "comm/reducer.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr int64_t kScratchBytes = int64_t{4} << 20;

/// Below this a message costs more than its bytes, so fewer members share a small tensor.
constexpr int64_t kSmallestMessageBytes = int64_t{64} << 10;

/// Up to `length` elements from `start`: fewer, or none, at the end.
at::Tensor stretch(const at::Tensor& flat, int64_t start, int64_t length) {
  return flat.slice(0, start, start + length);
}

std::vector<at::Tensor> cut(const at::Tensor& flat, int64_t count, int64_t length) {
  std::vector<at::Tensor> parts;
  parts.reserve(count);
  for (int64_t part = 0; part < count; ++part)
    parts.push_back(stretch(flat, part * length, length));
  return parts;
}

/// `result` may be one of `parts`; `running` is none of them.
void fold(at::Tensor result, const std::vector<at::Tensor>& parts, at::Tensor running,
          Reduction reduction) {
  for (size_t index = 1; index < parts.size(); ++index) {
    const at::Tensor& so_far = index == 1 ? parts.front() : running;
    at::Tensor& target = index + 1 == parts.size() ? result : running;
    if (reduction == Reduction::sum) {
      at::add_out(target, so_far, parts[index]);
    } else {
      at::maximum_out(target, so_far, parts[index]);
    }
  }
}

}  // namespace

Reducer::Reducer(std::shared_ptr<Links> links, Membership membership, int tag)
    : links_(std::move(links)),
      membership_(std::move(membership)),
      tag_(tag),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

std::future<void> Reducer::start(std::shared_ptr<const Operation> operation) {
  const std::scoped_lock lock(mutex_);
  queue_.emplace_back([this, operation = std::move(operation)](const std::stop_token& stop) {
    run(*operation, stop);
  });
  queued_.notify_one();
  return queue_.back().get_future();
}

void Reducer::serve(const std::stop_token& stop) {
  // The cores belong to the rank's own thread. ATen's first call on a thread would undo the limit.
  at::get_num_threads();
  omp_set_num_threads(1);
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    auto task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task(stop);
    lock.lock();
  }
}

void Reducer::run(const Operation& operation, const std::stop_token& stop) {
  if (stop.stop_requested()) throw LinkBroken();
  const int64_t size = std::ssize(membership_.members);
  const at::Tensor input = borrow_elements(operation.input);
  if (operation.kind == Operation::Kind::reduce_scatter) {
    const at::Tensor output = borrow_elements(operation.output);
    reduce_own_share(output, cut(input, size, output.numel()), operation.reduction, stop);
    return;
  }
  const int64_t length =
      std::max((input.numel() + size - 1) / size, kSmallestMessageBytes / input.element_size());
  const std::vector<at::Tensor> shares = cut(input, size, length);
  const at::Tensor& own = shares[membership_.rank];
  reduce_own_share(own, shares, operation.reduction, stop);
  Messages results(*links_, tag_);
  results.exchange(membership_, shares, std::vector(size, own));
  results.wait(stop);
}

void Reducer::reduce_own_share(const at::Tensor& result, const std::vector<at::Tensor>& shares,
                               Reduction reduction, const std::stop_token& stop) {
  const int64_t size = std::ssize(shares);
  const int64_t step =
      std::max(kScratchBytes / size, kSmallestMessageBytes) / result.element_size();
  Messages sends(*links_, tag_);
  for (int64_t start = 0; start < shares.front().numel(); start += step) {
    std::vector<at::Tensor> pieces = shares;
    for (at::Tensor& piece : pieces) piece = stretch(piece, start, step);
    sends.exchange(membership_, {}, pieces);
  }
  for (int64_t start = 0; start < result.numel(); start += step) {
    const at::Tensor own = stretch(shares[membership_.rank], start, step);
    scratch_.resize(std::max(scratch_.size(), size * own.nbytes()));
    std::vector<at::Tensor> parts = cut(
        at::from_blob(scratch_.data(), {size * own.numel()}, own.scalar_type()), size, own.numel());
    Messages receives(*links_, tag_);
    receives.exchange(membership_, parts, {});
    receives.wait(stop);
    const at::Tensor spare = std::exchange(parts[membership_.rank], own);
    fold(stretch(result, start, step), parts, spare, reduction);
  }
  sends.wait(stop);
}

}  // namespace lockstep
