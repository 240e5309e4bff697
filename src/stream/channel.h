#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "stream/protocol.h"
#include "stream/waiting.h"

namespace lockstep::stream {

/// Messages over a connected socket that does not block. Every failure throws Error.
class Channel {
 public:
  explicit Channel(Descriptor socket);

  const Descriptor& socket() const { return socket_; }
  pollfd watch() const { return {.fd = socket_.number(), .events = POLLIN}; }

  /// Until this is called, a request with any tokens is too long.
  void accept_requests_of(int64_t max_tokens) { max_tokens_ = max_tokens; }

  void send(const Message& message, const Deadline& deadline);

  /// The next message, if all of it has come. Call it until it gives none before polling again.
  std::optional<Message> receive();
  Message receive(const Deadline& deadline);

 private:
  Descriptor socket_;
  std::string unparsed_;
  int64_t max_tokens_ = 0;
};

}  // namespace lockstep::stream
