#include "comm/links.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <utility>

#include "base/checksum.h"
#include "comm/backends.h"
#include "comm/failure.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kNewGroupTag = 0;
constexpr int kReceiptTag = 1;
constexpr int kFirstGroupTag = 2;

/// Gloo reports a lost peer and a timeout alike by throwing.
bool completes(c10d::Work& work, const std::stop_token& stop) {
  const std::stop_callback abort_on_stop(stop, [&work] { work.abort(); });
  try {
    return work.wait();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

Links::Links(std::shared_ptr<Rendezvous> rendezvous) : rendezvous_(std::move(rendezvous)) {
  const RankEnvironment& environment = rendezvous_->environment();
  try {
    backend_ = make_gloo_backend(rendezvous_->section("gloo"), environment, rendezvous_->timeout());
    const at::Tensor receipt = at::from_blob(&receipt_, {1}, at::kByte);
    receipts_ = std::make_unique<Messages>(*this, kReceiptTag);
    for (int peer = 0; peer < environment.size; ++peer) {
      if (peer != environment.rank) receipts_->send(receipt, peer);
    }
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error("rank {} cannot connect to the other ranks: {}", environment.rank,
                first_line(error));
  }
  rendezvous_->meet("connect");
}

Links::~Links() {
  rendezvous_->report_end();
  if (!rendezvous_->is_failing()) flush();
}

/// Gloo closes with a reset, which discards what a peer has not read yet. So each rank offers every
/// other a receipt from the start. Asking for it queues behind all that was sent before, and the
/// peer's network thread answers whatever its rank is doing.
void Links::flush() noexcept {
  const RankEnvironment& environment = rendezvous_->environment();
  for (int peer = 0; peer < environment.size; ++peer) {
    if (peer == environment.rank) continue;
    try {
      uint8_t byte = 0;
      Messages request(*this, kReceiptTag);
      request.receive(at::from_blob(&byte, {1}, at::kByte), peer);
      request.wait();
    } catch (const std::exception&) {
      continue;  // It has left, so it needs nothing more.
    }
  }
}

int Links::agree_on_tags(const Membership& membership) {
  const RankEnvironment& environment = rendezvous_->environment();
  const int leader = membership.members.front();
  const auto identity = std::bit_cast<int64_t>(checksum(membership.key));
  std::array<int64_t, 2> notice = {identity, 0};
  const at::Tensor tensor = at::from_blob(notice.data(), {2}, at::kLong);
  Messages messages(*this, kNewGroupTag);
  if (environment.rank == leader) {
    const int64_t number = (int64_t{groups_led_++} * environment.size) + leader;
    notice[1] = kFirstGroupTag + (number * kTagsPerGroup);
    for (const int member : membership.members) {
      if (member != leader) messages.send(tensor, member);
    }
  } else {
    messages.receive(tensor, leader);
  }
  messages.wait();
  if (notice[0] != identity) {
    throw Error("rank {} makes group '{}' of {}, but rank {} is making another", environment.rank,
                membership.name, describe_ranks(membership.members), leader);
  }
  if (notice[1] > std::numeric_limits<int>::max() - kTagsPerGroup) {
    throw Error("cannot make group '{}': rank {} has made too many", membership.name, leader);
  }
  return static_cast<int>(notice[1]);
}

std::string Links::explain() {
  std::unique_lock lock(mutex_);
  const std::optional<Report> report = first_failure_;
  lock.unlock();
  return report ? rendezvous_->explain(*report) : "its group was destroyed";
}

void Links::note_failure(int peer) {
  if (first_failure_) return;
  // One thread's timeout closes every connection, which fails the other threads' waits too.
  const auto overdue = std::ranges::find_if(
      waits_, [now = Clock::now()](const Wait& wait) { return wait.deadline <= now; });
  first_failure_ = overdue != waits_.end()
                       ? Report{.cause = Report::Cause::peer_silent, .peer = overdue->peer}
                       : Report{.cause = Report::Cause::peer_lost, .peer = peer};
}

Messages::Messages(Links& links, int tag) : links_(&links), tag_(tag) {}

Messages::~Messages() = default;

void Messages::send(const at::Tensor& tensor, int peer) {
  start(&c10d::Backend::send, tensor, peer);
}

void Messages::receive(const at::Tensor& tensor, int peer) {
  start(&c10d::Backend::recv, tensor, peer);
}

void Messages::exchange(const Membership& group, const std::vector<at::Tensor>& incoming,
                        const std::vector<at::Tensor>& outgoing) {
  // Each member starts with its neighbour, so that they do not all send to the same one at once.
  const size_t size = group.members.size();
  for (size_t distance = 1; distance < size && !incoming.empty(); ++distance) {
    const size_t from = (group.rank + size - distance) % size;
    if (incoming[from].numel() > 0) receive(incoming[from], group.members[from]);
  }
  for (size_t distance = 1; distance < size && !outgoing.empty(); ++distance) {
    const size_t to = (group.rank + distance) % size;
    if (outgoing[to].numel() > 0) send(outgoing[to], group.members[to]);
  }
}

void Messages::start(Start how, const at::Tensor& tensor, int peer) {
  std::vector<at::Tensor> tensors = {tensor};
  const std::scoped_lock lock(links_->mutex_);
  try {
    messages_.push_back({.work = (*links_->backend_.*how)(tensors, peer, tag_), .peer = peer});
  } catch (const std::runtime_error&) {
    links_->note_failure(peer);
    throw LinkBroken();
  }
}

void Messages::wait(const std::stop_token& stop) {
  for (const Message& message : std::exchange(messages_, {})) {
    std::unique_lock lock(links_->mutex_);
    const auto entry = links_->waits_.insert(
        links_->waits_.end(),
        {.peer = message.peer, .deadline = Clock::now() + links_->rendezvous_->timeout()});
    lock.unlock();
    const bool completed = completes(*message.work, stop);
    lock.lock();
    if (!completed && !stop.stop_requested()) links_->note_failure(message.peer);
    links_->waits_.erase(entry);
    if (!completed) throw LinkBroken();
  }
}

}  // namespace lockstep
