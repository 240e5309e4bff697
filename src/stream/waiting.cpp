#include "stream/waiting.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace lockstep::stream {

Alarm::Alarm() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (event_.number() < 0) throw Error("cannot make an event descriptor: {}", system_cause());
}

void Alarm::raise() const { eventfd_write(event_.number(), 1); }

void Alarm::lower() const {
  eventfd_t times_raised = 0;
  eventfd_read(event_.number(), &times_raised);
}

bool Alarm::wait(Duration most) const {
  std::array watched{watch()};
  wait_for_any(watched, Clock::now() + most);
  return watched[0].revents != 0;
}

void wait_for_any(std::span<pollfd> watched, Clock::time_point until) {
  constexpr Duration kLongestSleep = std::chrono::hours(1);
  const Duration left = std::chrono::ceil<Duration>(until - Clock::now());
  const int milliseconds = static_cast<int>(std::clamp(left, Duration(0), kLongestSleep).count());
  if (poll(watched.data(), watched.size(), milliseconds) < 0 && errno != EINTR) {
    throw Error("cannot wait for a socket: {}", system_cause());
  }
}

void Deadline::wait(pollfd descriptor, std::string_view awaited) const {
  std::array watched{descriptor, stop_ != nullptr ? stop_->watch() : pollfd{.fd = -1}};
  if (Clock::now() >= end_) throw Error("waited {} in vain for {}", as_seconds(allowed_), awaited);
  wait_for_any(watched, end_);
  if (watched[1].revents != 0) throw Error("stopped waiting for {}", awaited);
}

std::string as_seconds(Duration duration) {
  return fmt::format("{:g} s", std::chrono::duration<double>(duration).count());
}

void tell(std::string_view message) {
  std::fputs(fmt::format("lockstep: {}\n", message).c_str(), stderr);
}

}  // namespace lockstep::stream
