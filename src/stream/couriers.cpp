#include "stream/couriers.h"

#include <algorithm>
#include <array>
#include <set>

namespace lockstep::stream {
namespace {

constexpr Duration kShortestPause{50};
constexpr Duration kLongestPause{2000};
constexpr Duration kLeastPatience{1000};
constexpr Duration kLongestSilence{15000};
constexpr Duration kSearchPeriod{100};
constexpr Duration kRefreshPeriod{1000};
constexpr Duration kWatchPeriod{100};
/// A sample's time has room for this many attempts that end in waiting.
constexpr int kSlowAttempts = 4;

}  // namespace

Couriers::Couriers(const Recipe& recipe, StateOrigin expected, Dispatcher& dispatcher)
    : folder_(stream_folder(recipe)),
      named_replicas_(recipe.stream.replicas),
      patience_(
          std::max(Duration(std::chrono::seconds(recipe.stream.timeout_seconds)) / kSlowAttempts,
                   kLeastPatience)),
      options_{.expected = std::move(expected),
               .silence = std::min(patience_, kLongestSilence),
               .buffers = std::make_shared<BufferPool>()},
      dispatcher_(dispatcher),
      watcher_([this] { watch_folder(); }) {}

Couriers::~Couriers() { stop_.raise(); }

void Couriers::watch_folder() try {
  require_transport();
  std::vector<KnownReplica> named;
  named.reserve(named_replicas_.size());
  for (const std::string& text : named_replicas_) {
    named.push_back({.address = parse_replica_address(text, "stream.replicas")});
  }
  std::set<std::string> told;
  do {
    FolderListing listing = list_replicas(folder_);
    for (const std::string& problem : listing.problems) {
      if (told.insert(problem).second) tell(problem + "; passing over it");
    }
    listing.replicas.insert(listing.replicas.end(), named.begin(), named.end());
    for (Replica* replica : dispatcher_.set_listed(listing.replicas)) {
      std::future<void>& thread = attending_[replica];
      if (thread.valid() && thread.wait_for(Duration(0)) != std::future_status::ready) continue;
      thread = std::async(std::launch::async, [this, replica] { attend(*replica); });
    }
  } while (!stop_.wait(dispatcher_.is_any_connected() ? kRefreshPeriod : kSearchPeriod));
} catch (...) {
  dispatcher_.fail(std::current_exception());
}

void Couriers::attend(Replica& replica) try {
  for (Duration pause = kShortestPause; dispatcher_.is_listed(replica);
       pause = std::min(2 * pause, kLongestPause)) {
    const std::string token = job_token(folder_);
    try {
      Link link(replica.address, replica.label, token, options_, stop_);
      dispatcher_.on_connected(replica, link);
      carry(replica, link, pause);
    } catch (const WrongStates&) {
      throw;
    } catch (const Error& error) {
      if (!stop_.wait(Duration(0))) dispatcher_.on_failure(replica, error);
    }
    if (stop_.wait(pause)) return;
  }
} catch (...) {
  dispatcher_.fail(std::current_exception());
}

void Couriers::carry(Replica& replica, Link& link, Duration& pause) {
  while (!stop_.wait(Duration(0))) {
    send_requests(replica, link);
    if (std::optional<Answer> answer = link.collect()) {
      dispatcher_.on_answer(replica, std::move(*answer));
      pause = kShortestPause;
      continue;
    }
    const std::optional<Duration> waited = link.longest_wait();
    if (waited > patience_ && dispatcher_.has_idle_replica_besides(replica)) {
      throw Error("it is too busy: a sample has waited for {}", as_seconds(patience_));
    }
    std::array watched{link.watch(), replica.has_work.watch(), stop_.watch()};
    wait_for_any(watched, waited ? Clock::now() + kWatchPeriod : Clock::time_point::max());
  }
}

void Couriers::send_requests(Replica& replica, Link& link) {
  for (const Request& request : dispatcher_.take_requests(replica)) {
    if (std::ssize(request.ids) <= link.max_tokens()) {
      link.ask(request);
      continue;
    }
    const Refusal refusal{.reason =
                              fmt::format("it has {} tokens, but serve.max_tokens is {} there",
                                          request.ids.size(), link.max_tokens())};
    dispatcher_.on_answer(replica, {.request = request.number, .content = refusal});
  }
}

}  // namespace lockstep::stream
