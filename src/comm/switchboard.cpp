#include "comm/switchboard.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "comm/failure.h"
#include "comm/transfer.h"

namespace lockstep {

struct Meeting {
  enum class State : uint8_t { gathering, moving, complete };

  std::string group;
  std::vector<int> ranks;
  std::vector<const Operation*> calls;  ///< Null before a rank arrives and after it leaves.
  size_t present = 0;
  std::vector<int> dropped;  ///< Ranks that left without waiting, so it can never take place.
  int first_index = 0;       ///< The call that later ones are compared with.
  State state = State::gathering;
};

namespace {

void check_against_first(const Meeting& meeting, const Operation& operation, int index) {
  const Operation* first = meeting.calls[meeting.first_index];
  if (first == nullptr || calls_match(*first, operation)) return;
  std::pair lower(meeting.ranks[meeting.first_index], describe_call(*first));
  std::pair higher(meeting.ranks[index], describe_call(operation));
  if (higher < lower) std::swap(lower, higher);
  throw Error("the calls on group '{}' do not match: rank {} makes {}, but rank {} makes {}",
              meeting.group, lower.first, lower.second, higher.first, higher.second);
}

std::string describe_wait(const Meeting& meeting, const std::vector<int>& waiting) {
  std::vector<int> absent;
  const Operation* call = nullptr;
  for (size_t index = 0; index < meeting.ranks.size(); ++index) {
    if (meeting.calls[index] == nullptr) absent.push_back(meeting.ranks[index]);
    if (meeting.ranks[index] == waiting.front()) call = meeting.calls[index];
  }
  const std::string dropped = meeting.dropped.empty()
                                  ? ""
                                  : fmt::format(" ({} dropped its handle without waiting)",
                                                describe_ranks(meeting.dropped));
  return fmt::format("{} {} in {} of group '{}' for {}{}", describe_ranks(waiting),
                     waiting.size() == 1 ? "waits" : "wait", to_string(*call), meeting.group,
                     describe_ranks(absent), dropped);
}

}  // namespace

std::shared_ptr<Meeting> Switchboard::arrive(const Operation& operation, const Seat& seat) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Meeting>& entry = gathering_[seat.meeting];
  if (!entry) {
    entry =
        std::make_shared<Meeting>(Meeting{.group = seat.group,
                                          .ranks = seat.ranks,
                                          .calls = std::vector<const Operation*>(seat.ranks.size()),
                                          .first_index = seat.index});
  }
  std::shared_ptr<Meeting> meeting = entry;
  check_against_first(*meeting, operation, seat.index);
  meeting->calls[seat.index] = &operation;
  if (++meeting->present < meeting->calls.size()) return meeting;

  gathering_.erase(seat.meeting);
  meeting->state = Meeting::State::moving;
  lock.unlock();
  std::exception_ptr failure;
  try {
    transfer(meeting->calls, meeting->ranks);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  if (failure) abort_waits(failure);
  complete(*meeting);
  return meeting;
}

void Switchboard::wait(const Meeting& meeting, int index) {
  std::unique_lock lock(mutex_);
  RankState& rank = ranks_[meeting.ranks[index]];
  if (meeting.state != Meeting::State::complete && !failure_) {
    rank.blocked_in = &meeting;
    stop_running();
    rank.woken.wait(lock, [&] { return rank.blocked_in == nullptr || failure_; });
    rank.blocked_in = nullptr;
  }
  if (failure_) {
    throw PeerFailure("{} of group '{}' was abandoned because the run failed",
                      to_string(*meeting.calls[index]), meeting.group);
  }
}

void Switchboard::leave(Meeting& meeting, int index) {
  std::unique_lock lock(mutex_);
  const int rank = meeting.ranks[index];
  ranks_[rank].woken.wait(lock, [&] { return meeting.state != Meeting::State::moving; });
  meeting.calls[index] = nullptr;
  --meeting.present;
  if (meeting.state == Meeting::State::gathering) meeting.dropped.push_back(rank);
}

void Switchboard::fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  abort_waits(std::move(failure));
}

void Switchboard::finish(int rank) {
  const std::scoped_lock lock(mutex_);
  ranks_[rank].finished = true;
  stop_running();
}

void Switchboard::rethrow_failure() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Switchboard::complete(Meeting& meeting) {
  meeting.state = Meeting::State::complete;
  for (const int member : meeting.ranks) {
    RankState& rank = ranks_[member];
    // It counts as running from now, not from when it is scheduled, or this would look deadlocked.
    if (rank.blocked_in == &meeting) {
      rank.blocked_in = nullptr;
      ++running_;
    }
    if (rank.blocked_in == nullptr || failure_) rank.woken.notify_all();
  }
}

void Switchboard::stop_running() {
  if (--running_ > 0 || failure_ || std::ranges::all_of(ranks_, &RankState::finished)) return;
  abort_waits(std::make_exception_ptr(Error("{}", describe_deadlock())));
}

void Switchboard::abort_waits(std::exception_ptr failure) {
  if (failure_) return;
  failure_ = std::move(failure);
  for (RankState& rank : ranks_) rank.woken.notify_all();
}

std::string Switchboard::describe_deadlock() const {
  constexpr size_t kMostWaits = 16;
  std::vector<const Meeting*> meetings;
  std::unordered_map<const Meeting*, std::vector<int>> waiting;
  std::vector<int> finished;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Meeting* meeting = ranks_[rank].blocked_in;
    if (meeting != nullptr && !waiting.contains(meeting)) meetings.push_back(meeting);
    (meeting != nullptr ? waiting[meeting] : finished).push_back(rank);
  }
  std::string text = "deadlock: no rank can go on";
  for (size_t index = 0; index < std::min(meetings.size(), kMostWaits); ++index) {
    text += "\n  " + describe_wait(*meetings[index], waiting[meetings[index]]);
  }
  if (meetings.size() > kMostWaits) {
    text += fmt::format("\n  and {} more waits", meetings.size() - kMostWaits);
  }
  if (!finished.empty()) text += fmt::format("\n  {} finished", describe_ranks(finished));
  return text;
}

}  // namespace lockstep
