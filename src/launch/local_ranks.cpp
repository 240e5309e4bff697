#include "launch/local_ranks.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "base/error.h"
#include "base/process.h"
#include "comm/failure.h"
#include "comm/rank_environment.h"
#include "comm/sockets.h"
#include "launch/signal_queue.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A rank that fails drops its connections before it exits, so its peers may exit first.
constexpr auto kTimeForTheCauseToExit = 5s;
constexpr auto kTimeToTerminate = 2s;
constexpr int kInputErrorStatus = 2;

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
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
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

/// Watches the ranks until all have ended.
class Supervisor {
 public:
  Supervisor(int ranks, const std::vector<std::string>& arguments)
      : processes_(start_ranks(ranks, arguments)), running_(ranks) {
    std::iota(running_.begin(), running_.end(), 0);
  }

  int run() {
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
    if (!verdict_) return 0;
    fmt::print(stderr, "lockstep: {}\n", verdict_->message);
    return verdict_->status;
  }

 private:
  struct Verdict {
    std::string message;
    int status = 1;
  };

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
    } else if (interrupt_ != 0 && status.signal == interrupt_) {
      stop(
          {.message = fmt::format("stopped by signal {} ({})", interrupt_, strsignal(interrupt_))});
    } else {
      stop({.message = fmt::format("rank {} {}", rank, to_string(status)),
            .status = status.code == kInputErrorStatus ? kInputErrorStatus : 1});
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
    if (interrupt_ != 0) {
      if (!verdict_) verdict_ = {.message = "killed the ranks at a second signal"};
      signal_all(SIGKILL);
      return;
    }
    interrupt_ = signal.number;
    // The terminal has signalled the ranks too.
    if (signal.sender != 0) signal_all(signal.number);
  }

  Verdict without_a_cause() const {
    const std::string waiters = fmt::format("{} gave up waiting", describe_ranks(gave_up_));
    if (running_.empty()) return {.message = waiters};
    return {.message = fmt::format("{} stalled, and {}", describe_ranks(running_), waiters)};
  }

  void stop(Verdict verdict) {
    verdict_ = std::move(verdict);
    signal_all(SIGTERM);
    deadline_ = Clock::now() + kTimeToTerminate;
  }

  void signal_all(int number) const {
    for (const Process& process : processes_) process.send_signal(number);
  }

  SignalQueue signals_;  ///< First, so that no rank can end unnoticed.
  std::vector<Process> processes_;
  std::vector<int> running_;
  std::vector<int> gave_up_;  ///< Ranks that exited because of a peer.
  int interrupt_ = 0;
  std::optional<Verdict> verdict_;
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

int run_local_ranks(int ranks, const std::vector<std::string>& arguments) {
  if (ranks < 1) throw InputError("cannot start {} ranks; use 1 or more", ranks);
  return Supervisor(ranks, arguments).run();
}

}  // namespace lockstep
