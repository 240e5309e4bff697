#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "stream/folder.h"
#include "stream/link.h"

namespace lockstep::stream {

/// One sample that a trainer wants.
struct Sample {
  Request request;
  std::map<std::string, int64_t> failures;  ///< By replica's address.
  std::optional<HiddenStates> states;
  std::optional<std::string> refusal;
  bool is_abandoned = false;
};
using SamplePointer = std::shared_ptr<Sample>;

/// A replica as a trainer sees it. Only the Dispatcher touches what is not constant.
struct Replica {
  Replica(Address where, std::string name) : address(std::move(where)), label(std::move(name)) {}

  const Address address;
  const std::string label;
  const Alarm has_work;

  bool is_listed = false;
  bool has_shut_us_out = false;
  int64_t credits = 0;  ///< 0 while it is not connected.
  std::vector<SamplePointer> assigned;
  size_t sent = 0;  ///< Of `assigned`, from the front.
  uint64_t last_turn = 0;
  std::string route;
  std::string last_failure;
  int64_t samples = 0;
  int64_t retries = 0;
};

/// Decides which replica is asked for which sample, and keeps the counts. Thread-safe; it does no
/// I/O but to log. The trainer calls the first group of functions, and the links' threads the rest.
class Dispatcher {
 public:
  enum class Need : uint8_t { now, later };

  SamplePointer submit(const std::vector<int64_t>& ids, Need need);
  /// Nothing if the time comes first. Throws Error if asking again would not help.
  std::optional<HiddenStates> await(const SamplePointer& sample, Clock::time_point until);
  /// It is not asked for again.
  void abandon(const SamplePointer& sample);
  bool is_any_connected() const;
  /// An indented line for each replica that was ever known, with its last failure.
  std::string describe_replicas() const;
  Json report() const;

  /// Marks these as listed and all others as not, and returns them. Addresses tell replicas apart.
  std::vector<Replica*> set_listed(const std::vector<KnownReplica>& known);
  bool is_listed(const Replica& replica) const;
  void on_connected(Replica& replica, const Link& link);
  std::vector<Request> take_requests(Replica& replica);
  void on_answer(Replica& replica, Answer answer);
  /// The replica is no longer connected, and its samples go to others.
  void on_failure(Replica& replica, const Error& error);
  /// Every wait for a sample throws this from now on.
  void fail(std::exception_ptr failure);
  bool has_idle_replica_besides(const Replica& replica) const;

 private:
  void assign();
  Replica* choose_for(const Sample& sample);
  void check_like_earlier_states(const Replica& replica, const HiddenStates& states);
  std::string replica_lines() const;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Replica> replicas_;  ///< By address.
  std::deque<SamplePointer> unassigned_;
  std::exception_ptr failure_;
  std::string first_form_;  ///< The type and the norm convention of the first states.
  uint64_t last_request_ = 0;
  uint64_t turns_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace lockstep::stream
