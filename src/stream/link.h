#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "stream/buffers.h"
#include "stream/channel.h"
#include "stream/transport.h"

namespace lockstep::stream {

/// The replica would not let this trainer in.
class ConnectionRefusal : public Error {
 public:
  using Error::Error;
};

/// The replica's states are not those that the run needs. That ends the run.
class WrongStates : public Error {
 public:
  using Error::Error;
};

struct LinkOptions {
  StateOrigin expected;
  Duration silence{};  ///< A replica that owes an answer and is silent for this long has failed.
  std::shared_ptr<BufferPool> buffers;
};

struct Answer {
  uint64_t request = 0;
  std::variant<HiddenStates, Refusal> content;
};

/// A trainer's connection to one replica. After any Error it is of no further use.
class Link {
 public:
  /// `label` names the replica in errors. Raising `stop` fails every wait.
  Link(const Address& address, std::string label, const std::string& token,
       const LinkOptions& options, const Alarm& stop);

  int64_t credits() const { return welcome_.credits; }
  int64_t max_tokens() const { return welcome_.max_tokens; }
  std::string_view route() const { return reader_->route(); }
  pollfd watch() const { return channel_.watch(); }

  void ask(const Request& request);
  /// The next answer, verified and copied out of its slot, if one has come.
  std::optional<Answer> collect();
  /// How long the oldest open request has been open.
  std::optional<Duration> longest_wait() const;

 private:
  struct Open {
    uint64_t request = 0;
    int64_t tokens = 0;
    uint64_t ids_digest = 0;
    Clock::time_point asked_at;
  };

  Deadline deadline() const { return Deadline(options_.silence, &stop_); }
  void verify(const StateOrigin& origin) const;
  Open close_request(uint64_t request);
  HiddenStates read(const Reply& reply);

  std::string label_;
  const LinkOptions& options_;
  const Alarm& stop_;
  Channel channel_;
  Welcome welcome_;
  std::unique_ptr<MemoryReader> reader_;
  std::deque<Open> open_;
  Clock::time_point last_heard_;
};

}  // namespace lockstep::stream
