#include "launch/local_task.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <list>
#include <thread>

#include "base/shell.h"
#include "base/text.h"
#include "comm/rank_environment.h"
#include "engine/stop_signals.h"
#include "launch/local_ranks.h"
#include "launch/logged_process.h"

namespace lockstep::jobs {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Logs and announcements are files, which may lie where nothing signals a change.
constexpr auto kLookEvery = 50ms;
constexpr auto kTimeToStop = 10s;
constexpr size_t kQuotedLogBytes = 2000;

TaskResult failure(std::string cause) { return {TaskResult::State::failed, std::move(cause)}; }

/// One replica through all its starts.
struct Replica {
  Step step;
  Variables environment;
  std::optional<LoggedProcess> running;
  Clock::time_point ready_by;
  bool is_ready = false;
  int64_t restarts = 0;

  Replica(Step to_run, Variables variables)
      : step(std::move(to_run)), environment(std::move(variables)) {}
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() { discard(); }

  /// A replica that is killed cannot withdraw its own announcement.
  void discard() {
    running.reset();
    is_ready = false;
    std::error_code harmless_since_trainers_pass_over_the_dead;
    remove(*step.announcement, harmless_since_trainers_pass_over_the_dead);
  }
};

class TaskSupervisor {
 public:
  TaskSupervisor(const Job& job, const JobTask& task, const Machine& machine, SignalQueue& signals)
      : task_(task),
        machine_(machine),
        signals_(signals),
        step_(main_step(job, task)),
        all_ranks_(all_ranks(job, task)) {
    for (Step& step : replica_steps(job, task)) {
      // After Ctrl-C the trainers need the replicas to finish their step.
      step.arguments.emplace_back("--detach");
      Variables environment = claim_share(step.ranks);
      replicas_.emplace_back(std::move(step), std::move(environment));
    }
    environment_ = claim_share(step_.ranks);
  }

  TaskResult run() {
    for (Replica& replica : replicas_) start(replica);
    if (!replicas_.empty()) {
      tell(task_, fmt::format("waiting for {} of {}", counted(task_.replicas(), "replica"),
                              counted(replicas_.front().step.ranks, "rank")));
    }
    std::optional<TaskResult> result;
    for (auto pause = 0ms; !result; pause = kLookEvery) {
      const std::optional<Signal> signal = next_interrupt(pause);
      result = signal ? pass_on(*signal) : attend();
    }
    stop_all();
    return *result;
  }

 private:
  /// The variables that give so many ranks the next GPUs, and their share of the cores.
  Variables claim_share(int64_t ranks) {
    Variables variables = task_.environment;
    if (ranks == all_ranks_) return variables;
    variables.merge(thread_variables(static_cast<int>(all_ranks_)));
    if (const auto gpus = gpus_for(task_, machine_); !gpus.empty()) {
      variables["CUDA_VISIBLE_DEVICES"] =
          fmt::format("{}", fmt::join(gpus.subspan(claimed_gpus_, ranks), ","));
      claimed_gpus_ += ranks;
    }
    return variables;
  }

  void start(Replica& replica) const {
    replica.discard();
    replica.running.emplace(machine_.program, replica.step, replica.environment);
    replica.ready_by = Clock::now() + std::chrono::seconds(task_.training.ready_seconds);
  }

  /// Waits for at most `pause`, or until a child ends. Ctrl-C ends children too, so the signals
  /// behind theirs are read before any child is looked at.
  std::optional<Signal> next_interrupt(Clock::duration pause) {
    std::optional<Signal> signal = signals_.next(Clock::now() + pause);
    while (signal && signal->number == SIGCHLD) signal = signals_.next(Clock::now());
    return signal;
  }

  std::optional<TaskResult> attend() {
    if (const std::optional<ExitStatus> status = follow_command()) {
      if (status->succeeded()) return TaskResult{TaskResult::State::finished};
      return failure(fmt::format("`{}` {}; see {}", name_of(task_.command), to_string(*status),
                                 step_.log.string()));
    }
    for (Replica& replica : replicas_) {
      if (std::optional<TaskResult> result = attend_to(replica)) return result;
    }
    if (!command_ && std::ranges::all_of(replicas_, &Replica::is_ready)) {
      tell(task_, fmt::format("lockstep {}", shell_line(step_.local_arguments())));
      command_.emplace(machine_.program, step_, environment_);
    }
    return std::nullopt;
  }

  /// Shows what the command has printed. Its status, if it has ended.
  std::optional<ExitStatus> follow_command() {
    if (!command_) return std::nullopt;
    const std::optional<ExitStatus> status = command_->process().poll();
    fmt::print(stderr, "{}", command_->new_output());
    return status;
  }

  std::optional<TaskResult> attend_to(Replica& replica) {
    if (!replica.running) return std::nullopt;
    if (const std::optional<ExitStatus> status = replica.running->process().poll()) {
      return on_loss(replica, to_string(*status));
    }
    if (replica.is_ready) return std::nullopt;
    replica.is_ready = exists(*replica.step.announcement);
    if (replica.is_ready) tell(task_, replica.step.name + " is ready");
    if (replica.is_ready || Clock::now() < replica.ready_by) return std::nullopt;
    return on_loss(replica,
                   fmt::format("was not ready after {} s ({})", task_.training.ready_seconds,
                               task_.origin("ready_seconds").key));
  }

  std::optional<TaskResult> on_loss(Replica& replica, const std::string& how) {
    const std::string news =
        fmt::format("{} {}; see {}", replica.step.name, how, replica.step.log.string());
    const std::string output = replica.running->new_output();
    fmt::print(stderr, "{}",
               output.substr(output.size() - std::min(output.size(), kQuotedLogBytes)));
    // One that never came up would only fail in the same way again.
    const bool has_worked = replica.is_ready || command_;
    if (has_worked && replica.restarts < task_.training.restarts) {
      tell(task_, fmt::format("{}. Restart {} of at most {}", news, ++replica.restarts,
                              task_.training.restarts));
      start(replica);
      return std::nullopt;
    }
    replica.discard();
    const auto is_alive = [](const Replica& other) { return other.running.has_value(); };
    if (!command_ || std::ranges::none_of(replicas_, is_alive)) return failure(news);
    tell(task_, news + ". It has no restarts left, and the others go on");
    return std::nullopt;
  }

  /// The replicas stay meanwhile, so that the command can finish its step.
  TaskResult pass_on(const Signal& signal) {
    // The terminal has signalled the command too.
    if (command_ && signal.sender != 0) command_->process().send_signal(signal.number);
    SignalRepeats repeats;
    repeats.insists(signal.number, signal.sender == 0);
    while (command_ && !follow_command()) {
      const std::optional<Signal> again = next_interrupt(kLookEvery);
      if (again && repeats.insists(again->number, again->sender == 0)) {
        command_->process().send_signal(SIGKILL);
      }
    }
    return {TaskResult::State::interrupted,
            fmt::format("{}; the same command resumes the job", describe_signal(signal.number))};
  }

  /// Whatever has not ended in time is killed as this object ends.
  void stop_all() {
    std::vector<Process*> processes;
    if (command_) processes.push_back(&command_->process());
    for (Replica& replica : replicas_) {
      if (replica.running) processes.push_back(&replica.running->process());
    }
    for (const Process* process : processes) process->send_signal(SIGTERM);
    const auto has_ended = [](Process* process) { return process->poll().has_value(); };
    // An interrupt meanwhile stays in the queue, for the next task to find.
    const Clock::time_point deadline = Clock::now() + kTimeToStop;
    while (!std::ranges::all_of(processes, has_ended) && Clock::now() < deadline) {
      std::this_thread::sleep_for(kLookEvery);
    }
  }

  const JobTask& task_;
  const Machine& machine_;
  SignalQueue& signals_;
  Step step_;
  int64_t all_ranks_;
  int64_t claimed_gpus_ = 0;
  Variables environment_;
  std::list<Replica> replicas_;
  std::optional<LoggedProcess> command_;
};

}  // namespace

TaskResult run_task(const Job& job, const JobTask& task, const Machine& machine,
                    SignalQueue& signals) {
  return TaskSupervisor(job, task, machine, signals).run();
}

int64_t all_ranks(const Job& job, const JobTask& task) {
  int64_t ranks = task.ranks.value_or(1);
  for (const Step& replica : replica_steps(job, task)) ranks += replica.ranks;
  return ranks;
}

std::span<const std::string> gpus_for(const JobTask& task, const Machine& machine) {
  if (task.recipe && task.recipe->device == DeviceChoice::cpu) return {};
  return machine.gpus;
}

void tell(const JobTask& task, std::string_view news) {
  fmt::print(stderr, "[{}] {}\n", task.name, news);
}

}  // namespace lockstep::jobs
