#include "launch/signal_queue.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace lockstep {
namespace {

/// A handler takes no argument of ours, so this is how it finds the pipe.
std::atomic<int> active_pipe = -1;

void enqueue(int number, siginfo_t* details, void* /*context*/) {
  const int interrupted_errno = errno;
  const Signal signal{.number = number,
                      .sender = details->si_code == SI_KERNEL ? 0 : std::max(details->si_pid, 1)};
  [[maybe_unused]] const ssize_t written = write(active_pipe, &signal, sizeof signal);
  errno = interrupted_errno;
}

int milliseconds_until(SignalQueue::Deadline deadline) {
  if (!deadline) return -1;
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(*deadline - std::chrono::steady_clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

}  // namespace

SignalQueue::SignalQueue() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throw Error("cannot make a pipe: {}", system_cause());
  }
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
  int none = -1;
  if (!active_pipe.compare_exchange_strong(none, ends[1])) {
    throw Error("this process is already supervising others");
  }
  struct sigaction action{};
  action.sa_sigaction = enqueue;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP;
  sigfillset(&action.sa_mask);
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD})
    sigaction(number, &action, &replaced_[number]);
}

SignalQueue::~SignalQueue() {
  for (const auto& [number, action] : replaced_) sigaction(number, &action, nullptr);
  active_pipe = -1;
}

std::optional<Signal> SignalQueue::next(Deadline deadline) {
  Signal signal;
  while (read(read_end_.number(), &signal, sizeof signal) != sizeof signal) {
    pollfd watched{.fd = read_end_.number(), .events = POLLIN};
    if (poll(&watched, 1, milliseconds_until(deadline)) == 0) return std::nullopt;
  }
  return signal;
}

}  // namespace lockstep
