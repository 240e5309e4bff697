#include "launch/local_ranks.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "base/error.h"
#include "base/process.h"
#include "comm/failure.h"
#include "comm/rank_environment.h"
#include "comm/sockets.h"
#include "engine/stop_signals.h"
#include "launch/signal_queue.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A rank that fails drops its connections before it exits, so its peers may exit first.
constexpr auto kTimeForTheCauseToExit = 5s;
constexpr auto kTimeToTerminate = 2s;

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

/// With more ranks than cores, a woken receiver would preempt its sender while that holds a
/// connection's lock, and Gloo's thread would spin on the lock. Children inherit the policy.
void avoid_preemption_on_wakeup() {
  const sched_param no_priority{};
  // A refusal costs only speed.
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

std::vector<Process> start_ranks(int ranks, std::vector<std::string> arguments) {
  if (ranks > usable_cores()) avoid_preemption_on_wakeup();
  arguments.insert(arguments.begin(), this_program());
  const Descriptor store = listen_on_loopback();
  std::vector<Process> processes;
  processes.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    Command command{
        .arguments = arguments,
        .environment = local_rank_variables(rank, ranks, port_of(store), store.number())};
    command.environment.merge(thread_variables(ranks));
    if (std::getenv("NCCL_SOCKET_IFNAME") == nullptr) {
      command.environment["NCCL_SOCKET_IFNAME"] = "lo";
    }
    if (rank == 0) command.descriptors[store.number()] = store.number();
    processes.emplace_back(command);
  }
  return processes;
}

/// Why one start of the ranks did not finish.
struct RanksVerdict {
  std::string message;  ///< Empty if the ranks have said all that there is to say.
  int status = 1;
  bool may_restart = false;
};

RanksVerdict stopped_by(int signal) {
  return {.message = "stopped by " + describe_signal(signal),
          .status = status_after_signal(signal)};
}

/// A signal that came as the last rank ended, and that no rank has seen.
std::optional<int> unread_interrupt(SignalQueue& signals) {
  while (const std::optional<Signal> signal = signals.next(Clock::now())) {
    if (signal->number != SIGCHLD) return signal->number;
  }
  return std::nullopt;
}

/// Watches the ranks until all have ended.
class Supervisor {
 public:
  Supervisor(int ranks, const std::vector<std::string>& arguments, SignalQueue& signals)
      : signals_(signals), processes_(start_ranks(ranks, arguments)), running_(ranks) {
    std::iota(running_.begin(), running_.end(), 0);
  }

  std::optional<RanksVerdict> run() {
    while (!running_.empty()) {
      const std::optional<Signal> signal = signals_.next(deadline_);
      if (!signal) {
        on_deadline();
      } else if (signal->number == SIGCHLD) {
        on_child_ended(signal->sender);
      } else {
        on_interrupt(*signal);
      }
    }
    if (!verdict_ && !gave_up_.empty()) verdict_ = without_a_cause();
    if (!verdict_ && saved_status_) verdict_ = {.status = *saved_status_};
    if (verdict_ && (is_interrupted_ || saved_status_)) verdict_->may_restart = false;
    return verdict_;
  }

 private:
  /// Signals that arrive together merge into the first, so the child that it names goes first.
  void on_child_ended(pid_t child) {
    std::vector<int> ranks = running_;
    std::ranges::stable_partition(ranks, [&](int rank) { return processes_[rank].id() == child; });
    for (const int rank : ranks) {
      const std::optional<ExitStatus> status = processes_[rank].poll();
      if (!status) continue;
      std::erase(running_, rank);
      if (!status->succeeded() && !verdict_) on_failure(rank, *status);
    }
  }

  void on_failure(int rank, const ExitStatus& status) {
    if (status.code == kPeerFailedStatus) {
      gave_up_.push_back(rank);
      if (!deadline_) deadline_ = Clock::now() + kTimeForTheCauseToExit;
    } else if (is_stop_signal(status.code - status_after_signal(0))) {
      saved_status_ = status.code;
    } else if ((is_interrupted_ || saved_status_) && is_stop_signal(status.signal)) {
      stop(stopped_by(status.signal));
    } else if (status.code == kRefusedStatus) {
      stop({.message = fmt::format("rank {} refused the run", rank)});
    } else {
      const bool is_unreadable = status.code == kUnreadableStatus;
      stop({.message = fmt::format("rank {} {}", rank, to_string(status)),
            .status = is_unreadable ? kUnreadableStatus : 1,
            .may_restart = !is_unreadable && !is_stop_signal(status.signal)});
    }
  }

  void on_deadline() {
    if (verdict_) {
      signal_all(SIGKILL);
      deadline_.reset();
    } else {
      stop(without_a_cause());
    }
  }

  void on_interrupt(const Signal& signal) {
    const bool is_typed = signal.sender == 0;
    if (repeats_.insists(signal.number, is_typed)) {
      if (!verdict_) verdict_ = stopped_by(signal.number);
      signal_all(SIGKILL);
    } else if (!is_interrupted_ && !is_typed) {  // The terminal signals the ranks itself.
      signal_all(signal.number);
    }
    is_interrupted_ = true;
  }

  RanksVerdict without_a_cause() const {
    const std::string waiters = fmt::format("{} gave up waiting", describe_ranks(gave_up_));
    if (running_.empty()) return {.message = waiters, .may_restart = true};
    return {.message = fmt::format("{} stalled, and {}", describe_ranks(running_), waiters),
            .may_restart = true};
  }

  void stop(RanksVerdict verdict) {
    verdict_ = std::move(verdict);
    for (const int rank : running_) terminate_without_saving(processes_[rank].id());
    deadline_ = Clock::now() + kTimeToTerminate;
  }

  void signal_all(int number) const {
    for (const Process& process : processes_) process.send_signal(number);
  }

  SignalQueue& signals_;
  std::vector<Process> processes_;
  std::vector<int> running_;
  std::vector<int> gave_up_;         ///< Ranks that exited because of a peer.
  std::optional<int> saved_status_;  ///< That of a rank that has saved at a signal.
  bool is_interrupted_ = false;
  SignalRepeats repeats_;
  std::optional<RanksVerdict> verdict_;
  SignalQueue::Deadline deadline_;
};

}  // namespace

Variables thread_variables(int ranks) {
  const int cores = usable_cores();
  Variables variables;
  int64_t threads = std::max(1, cores / ranks);
  if (const char* chosen = std::getenv("OMP_NUM_THREADS")) {
    threads = std::strtol(chosen, nullptr, /*base=*/10);
  } else {
    variables["OMP_NUM_THREADS"] = std::to_string(threads);
  }
  // An idle thread that spins would hold a core that another rank needs.
  if (threads > cores / ranks && std::getenv("OMP_WAIT_POLICY") == nullptr) {
    variables["OMP_WAIT_POLICY"] = "passive";
  }
  return variables;
}

int run_local_ranks(int ranks, const std::vector<std::string>& arguments, int restarts) {
  if (ranks < 1) throw InputError("cannot start {} ranks; use 1 or more", ranks);
  SignalQueue signals;  // First, so that no rank can end unnoticed.
  for (int restart = 1;; ++restart) {
    const std::optional<RanksVerdict> verdict = Supervisor(ranks, arguments, signals).run();
    if (!verdict) return 0;
    if (!verdict->message.empty()) fmt::print(stderr, "lockstep: {}\n", verdict->message);
    if (!verdict->may_restart || restart > restarts) return verdict->status;
    if (const std::optional<int> signal = unread_interrupt(signals)) {
      return status_after_signal(*signal);
    }
    fmt::print(stderr, "lockstep: restart {} of at most {}\n", restart, restarts);
  }
}

}  // namespace lockstep
