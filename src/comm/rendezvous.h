#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "comm/rank_environment.h"

namespace c10d {
class Store;
}

namespace lockstep {

/// Why a rank stopped, as far as it knows.
struct Report {
  enum class Cause : uint8_t { finished, failed, peer_lost, peer_silent };

  Cause cause = Cause::finished;
  int peer = 0;  ///< The rank it was waiting for.
};

/// A rank's connection to the store, where ranks meet at the start and say why they stop.
class Rendezvous {
 public:
  /// Waits for every rank. Throws PeerFailure with those that did not come.
  Rendezvous(RankEnvironment environment, std::chrono::seconds timeout);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  /// The rank that serves the store keeps it for a while, until the others have let go of it.
  ~Rendezvous();

  const RankEnvironment& environment() const { return environment_; }
  std::chrono::seconds timeout() const { return timeout_; }

  /// A part of the store whose keys nothing else uses.
  c10::intrusive_ptr<c10d::Store> section(const std::string& name) const;

  /// Waits until every rank has reached the milestone, which errors name as in "did not {}".
  void meet(const std::string& milestone);

  /// Whether this rank has lost a peer or failed, or an exception is on its way out.
  bool is_failing() const;

  /// Tells the others that this rank is leaving, unless it has reported already.
  void report_end();

  /// Tells them that it has failed, and why, unless it has reported already.
  void report_failure(std::string_view cause);

  /// Reports a failed wait, and follows the peer's own report, and so on, to the rank at fault.
  /// Returns a clause such as "rank 3 died".
  std::string explain(Report report);

 private:
  using Errand = std::function<std::string(c10d::Store&)>;

  /// Nothing if the store is gone or silent: its host may be the very rank that failed.
  std::optional<std::string> try_store(std::chrono::seconds patience, Errand errand);

  bool serves_store() const;

  RankEnvironment environment_;
  std::chrono::seconds timeout_;
  c10::intrusive_ptr<c10d::Store> store_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  bool store_answers_ = true;
  bool reported_ = false;
  bool has_failed_ = false;
  std::optional<std::string> explanation_;
};

}  // namespace lockstep
