#include "comm/threads.h"

#include <ATen/Parallel.h>

#include <map>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/error.h"
#include "comm/checked.h"
#include "comm/switchboard.h"

namespace lockstep {
namespace {

using Kind = Operation::Kind;

class ThreadGroup final : public CheckedGroup {
 public:
  ThreadGroup(Membership membership, std::shared_ptr<Switchboard> switchboard)
      : CheckedGroup(std::move(membership)), switchboard_(std::move(switchboard)) {}

 private:
  Handle start(Operation operation) override {
    if (!operation.input.is_cpu()) {
      throw Error("{}: thread ranks need tensors on the CPU, but this one is on {}",
                  to_string(operation), operation.input.device().str());
    }
    const Seat seat = seat_for(operation);
    const auto call = std::make_shared<Call>(switchboard_, std::move(operation), seat);
    return Handle([call] { call->wait(); });
  }

  Seat seat_for(const Operation& operation) {
    const Membership& group = membership();
    if (operation.is_collective()) return next_seat("all", group.members, rank());
    const bool sends = operation.kind == Kind::send;
    const int from = group.members[sends ? rank() : operation.peer];
    const int to = group.members[sends ? operation.peer : rank()];
    return next_seat(fmt::format("{}>{}", from, to), {from, to}, sends ? 0 : 1);
  }

  /// Calls on one channel meet in the order in which each member makes them.
  Seat next_seat(const std::string& channel, std::vector<int> ranks, int index) {
    return {.meeting = fmt::format("{}/{}/{}", membership().key, channel, calls_[channel]++),
            .group = membership().name,
            .ranks = std::move(ranks),
            .index = index};
  }

  std::shared_ptr<Switchboard> switchboard_;
  std::map<std::string, int64_t> calls_;
};

class ThreadWorld final : public CheckedWorld {
 public:
  ThreadWorld(int rank, int size, std::shared_ptr<Switchboard> switchboard)
      : CheckedWorld(rank, size, at::kCPU), switchboard_(std::move(switchboard)) {}

 private:
  std::unique_ptr<Group> connect(Membership membership) override {
    return std::make_unique<ThreadGroup>(std::move(membership), switchboard_);
  }

  std::shared_ptr<Switchboard> switchboard_;
};

/// While this lives, threads that start get one intra-op thread each.
class OneIntraOpThread {
 public:
  OneIntraOpThread() { at::set_num_threads(1); }
  OneIntraOpThread(const OneIntraOpThread&) = delete;
  OneIntraOpThread& operator=(const OneIntraOpThread&) = delete;
  ~OneIntraOpThread() { at::set_num_threads(before_); }

 private:
  int before_ = at::get_num_threads();
};

/// The exception being handled, with the rank put in its message. Assigning to a standard base
/// changes the message alone, so the object keeps its type.
std::exception_ptr current_exception_on(int rank) {
  try {
    throw;
  } catch (std::runtime_error& error) {
    error = std::runtime_error(fmt::format("rank {}: {}", rank, error.what()));
    return std::current_exception();
  } catch (std::logic_error& error) {
    error = std::logic_error(fmt::format("rank {}: {}", rank, error.what()));
    return std::current_exception();
  } catch (c10::Error& error) {
    error.add_context(fmt::format("on rank {}", rank));
    return std::current_exception();
  } catch (...) {
    return std::current_exception();
  }
}

void run_rank(int rank, int ranks, const std::shared_ptr<Switchboard>& switchboard,
              const std::function<void(World&)>& body) {
  try {
    at::init_num_threads();
    ThreadWorld world(rank, ranks, switchboard);
    body(world);
  } catch (...) {
    switchboard->fail(current_exception_on(rank));
  }
  switchboard->finish(rank);
}

}  // namespace

void run_on_threads(int ranks, const std::function<void(World&)>& body) {
  if (ranks < 1) throw Error("cannot run on {} ranks; use 1 or more", ranks);
  const auto switchboard = std::make_shared<Switchboard>(ranks);
  if (ranks == 1) {
    ThreadWorld world(0, 1, switchboard);
    body(world);
    return;
  }
  const OneIntraOpThread one_each;
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  try {
    for (int rank = 0; rank < ranks; ++rank) {
      threads.emplace_back([&, rank] { run_rank(rank, ranks, switchboard, body); });
    }
  } catch (const std::system_error& error) {
    switchboard->fail(std::make_exception_ptr(
        Error("could start only {} of {} thread ranks: {}; use fewer, or raise `ulimit -u`",
              threads.size(), ranks, error.what())));
  }
  threads.clear();
  switchboard->rethrow_failure();
}

}  // namespace lockstep
