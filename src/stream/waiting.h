#pragma once

#include <poll.h>

#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"

namespace lockstep::stream {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

/// Wakes a thread that is polling. It stays raised until it is lowered.
class Alarm {
 public:
  Alarm();

  void raise() const;
  void lower() const;
  /// Whether it is raised within that time.
  bool wait(Duration most) const;
  pollfd watch() const { return {.fd = event_.number(), .events = POLLIN}; }

 private:
  Descriptor event_;
};

/// Sleeps until something happens to a descriptor, the time has come, or a signal arrives.
void wait_for_any(std::span<pollfd> watched, Clock::time_point until);

/// How long to wait for a peer, and what ends the wait early.
class Deadline {
 public:
  explicit Deadline(Duration allowed, const Alarm* stop = nullptr)
      : allowed_(allowed), end_(Clock::now() + allowed), stop_(stop) {}

  /// Returns when `descriptor` may be ready. Throws Error, which names `awaited`, if it is too
  /// late.
  void wait(pollfd descriptor, std::string_view awaited) const;

 private:
  Duration allowed_;
  Clock::time_point end_;
  const Alarm* stop_;
};

/// "0.25 s"
std::string as_seconds(Duration duration);

/// A line on standard error.
void tell(std::string_view message);

}  // namespace lockstep::stream
