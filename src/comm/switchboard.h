#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "comm/operation.h"

namespace lockstep {

/// Where one thread rank's call belongs.
struct Seat {
  std::string meeting;     ///< The same for all the calls that make one operation.
  std::string group;       ///< The group's name, for messages.
  std::vector<int> ranks;  ///< Who takes part: a collective's members, or sender and receiver.
  int index = 0;           ///< The caller's place in `ranks`.
};

/// The calls that make one operation.
struct Meeting;

/// Where thread ranks meet. The last to make its call moves the data for all, outside the lock.
class Switchboard {
 public:
  explicit Switchboard(int ranks) : ranks_(ranks), running_(ranks) {}

  /// `operation` must stay where it is until `leave`.
  std::shared_ptr<Meeting> arrive(const Operation& operation, const Seat& seat);

  /// Blocks until the data has moved. Throws PeerFailure once any rank has failed.
  void wait(const Meeting& meeting, int index);

  /// After this nobody touches the caller's operation, whether or not it took place.
  void leave(Meeting& meeting, int index);

  /// Aborts every wait. Only the first failure is kept.
  void fail(std::exception_ptr failure);

  /// The rank will make no more calls.
  void finish(int rank);

  void rethrow_failure();

 private:
  struct RankState {
    std::condition_variable woken;
    const Meeting* blocked_in = nullptr;
    bool finished = false;
  };

  // These run with the mutex held.
  void complete(Meeting& meeting);
  void stop_running();
  void abort_waits(std::exception_ptr failure);
  std::string describe_deadlock() const;

  std::mutex mutex_;
  std::vector<RankState> ranks_;
  int running_;  ///< Ranks that are neither blocked nor finished.
  std::unordered_map<std::string, std::shared_ptr<Meeting>> gathering_;
  std::exception_ptr failure_;
};

/// A thread rank's operation in flight. It alone owns the tensors, so no other rank frees them.
class Call {
 public:
  Call(std::shared_ptr<Switchboard> switchboard, Operation operation, const Seat& seat)
      : switchboard_(std::move(switchboard)),
        operation_(std::move(operation)),
        index_(seat.index),
        meeting_(switchboard_->arrive(operation_, seat)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { switchboard_->leave(*meeting_, index_); }

  void wait() { switchboard_->wait(*meeting_, index_); }

 private:
  std::shared_ptr<Switchboard> switchboard_;
  Operation operation_;
  int index_;
  std::shared_ptr<Meeting> meeting_;
};

}  // namespace lockstep
