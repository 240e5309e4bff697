#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <map>
#include <optional>

#include "base/files.h"

namespace lockstep {

struct Signal {
  int number = 0;
  pid_t sender = 0;  ///< For SIGCHLD, the child. 0 for a key pressed at the terminal.
};

/// While this lives, SIGINT, SIGTERM, SIGUSR1 and SIGCHLD are queued in order, whichever thread
/// they reach. Signal handlers belong to the process, so there can be only one at a time.
class SignalQueue {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  SignalQueue();
  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;
  ~SignalQueue();

  /// Waits for a signal. Nothing if the deadline, where there is one, passes first.
  std::optional<Signal> next(Deadline deadline);

 private:
  Descriptor read_end_;
  Descriptor write_end_;
  std::map<int, struct sigaction> replaced_;
};

}  // namespace lockstep
