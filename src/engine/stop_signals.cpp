#include "engine/stop_signals.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <string_view>

namespace lockstep {
namespace {

constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGUSR1};

// A handler can reach only globals, and of those only atomics.
std::atomic<int> requested_by = 0;
std::atomic<bool> answers_the_terminal = false;
SignalRepeats stop_repeats;

std::mutex installation;
int listeners = 0;
std::array<struct sigaction, kStopSignals.size()> replaced_actions;

void note_request(int number, bool is_typed) {
  int none = 0;
  requested_by.compare_exchange_strong(none, number);
  // Ctrl-C also ends a `tee` behind the run, which must not cost the save.
  std::signal(SIGPIPE, SIG_IGN);
  if (!is_typed || !answers_the_terminal) return;
  constexpr std::string_view kAnswer = "\nsaving after this step; press Ctrl-C again to kill\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kAnswer.data(), kAnswer.size());
}

void on_stop_signal(int number, siginfo_t* details, void* /*context*/) {
  const int interrupted_errno = errno;
  const bool is_typed = details->si_code == SI_KERNEL;
  const bool forbids_saving = details->si_code == SI_QUEUE && details->si_pid == getppid();
  if (forbids_saving || stop_repeats.insists(number, is_typed)) {
    std::signal(number, SIG_DFL);
    kill(getpid(), number);
  } else {
    note_request(number, is_typed);
  }
  errno = interrupted_errno;
}

}  // namespace

StopSignals::StopSignals(int rank) {
  const std::scoped_lock lock(installation);
  if (rank == 0) answers_the_terminal = true;
  if (listeners++ > 0) return;
  struct sigaction action{};
  action.sa_sigaction = on_stop_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);
  for (size_t index = 0; index < kStopSignals.size(); ++index) {
    sigaction(kStopSignals[index], &action, &replaced_actions[index]);
  }
}

StopSignals::~StopSignals() {
  const std::scoped_lock lock(installation);
  if (--listeners > 0) return;
  for (size_t index = 0; index < kStopSignals.size(); ++index) {
    sigaction(kStopSignals[index], &replaced_actions[index], nullptr);
  }
  requested_by = 0;
  answers_the_terminal = false;
  stop_repeats.forget();
}

int StopSignals::received() { return requested_by; }

bool SignalRepeats::insists(int number, bool is_typed) {
  constexpr std::chrono::seconds kEchoTime{1};
  const bool is_typed_again = is_typed && was_typed_.exchange(true);
  const auto now = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point first;
  if (first_seen_[number].compare_exchange_strong(first, now)) return false;
  return is_typed_again || now - first > kEchoTime;
}

void SignalRepeats::forget() {
  for (auto& time : first_seen_) time = std::chrono::steady_clock::time_point();
  was_typed_ = false;
}

void terminate_without_saving(pid_t child) { sigqueue(child, SIGTERM, {}); }

bool is_stop_signal(int number) { return std::ranges::count(kStopSignals, number) > 0; }

std::string describe_signal(int number) {
  return fmt::format("signal {} ({})", number, strsignal(number));
}

}  // namespace lockstep
