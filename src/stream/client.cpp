#include "stream/client.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>

#include "base/text.h"
#include "stream/couriers.h"

namespace lockstep {

using stream::Clock;
using stream::Dispatcher;
using stream::SamplePointer;

class StateClient::Session {
 public:
  Session(Recipe recipe, StateOrigin expected)
      : recipe_(std::move(recipe)), expected_(std::move(expected)) {}

  void prefetch(const std::vector<int64_t>& ids) {
    if (objection_to(ids)) return;  // The fetch will say so.
    const std::scoped_lock lock(mutex_);
    if (std::ssize(hints_) >= recipe_.stream.prefetch || find_hint(ids) != hints_.end()) return;
    hints_.push_back({.sample = submit(ids, Dispatcher::Need::later), .fetches_before = fetches_});
  }

  HiddenStates fetch(const std::vector<int64_t>& ids) {
    if (const auto objection = objection_to(ids)) throw Error("{}", *objection);
    const SamplePointer sample = claim(ids);
    const std::chrono::seconds timeout(recipe_.stream.timeout_seconds);
    const Clock::time_point start = Clock::now();
    for (Clock::time_point notice = start + kFirstNotice;; notice += kNoticePeriod) {
      if (auto states = dispatcher_.await(sample, std::min(notice, start + timeout))) {
        const std::scoped_lock lock(mutex_);
        waited_ += Clock::now() - start;
        return std::move(*states);
      }
      if (notice >= start + timeout) break;
      if (!dispatcher_.is_any_connected()) {
        stream::tell(fmt::format("waiting up to {} s for a replica; they announce themselves in {}",
                                 timeout.count(), stream::stream_folder(recipe_).string()));
      }
    }
    dispatcher_.abandon(sample);
    throw timed_out(std::ssize(ids));
  }

  Json report() const {
    Json result = dispatcher_.report();
    const std::scoped_lock lock(mutex_);
    result["prefetched"] = prefetched_;
    result["waited_seconds"] = std::chrono::duration<double>(waited_).count();
    return result;
  }

 private:
  static constexpr std::chrono::milliseconds kFirstNotice{500};
  static constexpr std::chrono::seconds kNoticePeriod{30};
  /// A hint that this many more fetches have passed than could be ahead of it was a wrong guess.
  static constexpr int64_t kFetchesUntilStale = 256;

  struct Hint {
    SamplePointer sample;
    int64_t fetches_before = 0;
  };

  std::optional<std::string> objection_to(const std::vector<int64_t>& ids) const {
    if (ids.empty()) return "a sample without tokens has no hidden states";
    const auto [least, most] = std::ranges::minmax(ids);
    if (least >= 0 && most < expected_.target.vocabulary) return std::nullopt;
    return fmt::format(
        "the token id {} is outside the target's vocabulary of {}; is the data's "
        "tokenizer the target's?",
        least < 0 ? least : most, expected_.target.vocabulary);
  }

  std::deque<Hint>::iterator find_hint(const std::vector<int64_t>& ids) {
    return std::ranges::find_if(hints_,
                                [&](const Hint& hint) { return hint.sample->request.ids == ids; });
  }

  SamplePointer submit(const std::vector<int64_t>& ids, Dispatcher::Need need) {
    if (!couriers_) couriers_.emplace(recipe_, expected_, dispatcher_);
    return dispatcher_.submit(ids, need);
  }

  SamplePointer claim(const std::vector<int64_t>& ids) {
    const std::scoped_lock lock(mutex_);
    const int64_t stale_before = ++fetches_ - recipe_.stream.prefetch - kFetchesUntilStale;
    while (!hints_.empty() && hints_.front().fetches_before < stale_before) {
      dispatcher_.abandon(hints_.front().sample);
      hints_.pop_front();
    }
    const auto hint = find_hint(ids);
    if (hint == hints_.end()) return submit(ids, Dispatcher::Need::now);
    SamplePointer sample = std::move(hint->sample);
    hints_.erase(hint);
    ++prefetched_;
    return sample;
  }

  Error timed_out(int64_t tokens) const {
    const std::string lines = dispatcher_.describe_replicas();
    const std::string failure = fmt::format(
        "no replica gave the states of a sample of {} within {} s "
        "(stream.timeout_seconds)",
        counted(tokens, "token"), recipe_.stream.timeout_seconds);
    if (!lines.empty()) return Error("{}:{}", failure, lines);
    return Error(
        "{}: none that it can use is announced in {}; start `lockstep serve` with this recipe",
        failure, stream::stream_folder(recipe_).string());
  }

  const Recipe recipe_;
  const StateOrigin expected_;
  Dispatcher dispatcher_;

  mutable std::mutex mutex_;  ///< For all below.
  std::deque<Hint> hints_;
  int64_t fetches_ = 0;
  int64_t prefetched_ = 0;
  Clock::duration waited_{};
  std::optional<stream::Couriers> couriers_;
};

StateClient::StateClient(const Recipe& recipe, StateOrigin expected)
    : session_(std::make_unique<Session>(recipe, std::move(expected))) {}

StateClient::~StateClient() = default;

void StateClient::prefetch(const std::vector<int64_t>& ids) { session_->prefetch(ids); }

HiddenStates StateClient::fetch(const std::vector<int64_t>& ids) { return session_->fetch(ids); }

Json StateClient::report() const { return session_->report(); }

}  // namespace lockstep
