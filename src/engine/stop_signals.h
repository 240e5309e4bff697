#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <string>

namespace lockstep {

/// While any of these lives, SIGINT, SIGTERM and SIGUSR1 ask the run to stop after its step, and
/// the same signal again ends the process. Thread ranks share the request, as they share the
/// process.
class StopSignals {
 public:
  /// The first rank answers Ctrl-C at once, since the step may take long.
  explicit StopSignals(int rank);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The first signal that has reached this process, or 0.
  static int received();
};

/// Tells a signal that is sent again from its echo. One request often arrives twice: from a
/// launcher that passes it on, and through the process group. A signal handler may use it.
class SignalRepeats {
 public:
  /// Notes a signal. True if it was typed before, or came more than a second ago.
  bool insists(int number, bool is_typed);
  void forget();

 private:
  std::array<std::atomic<std::chrono::steady_clock::time_point>, NSIG> first_seen_{};
  std::atomic<bool> was_typed_ = false;
};

/// Sends a child the kind of SIGTERM that does not make it save first: its peers have failed, so it
/// could only wait for them.
void terminate_without_saving(pid_t child);

bool is_stop_signal(int number);

/// The exit status of a run that a signal has stopped, as a shell would give it.
constexpr int status_after_signal(int number) { return 128 + number; }

/// "signal 15 (Terminated)"
std::string describe_signal(int number);

}  // namespace lockstep
