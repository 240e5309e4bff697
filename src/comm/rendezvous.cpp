#include "comm/rendezvous.h"

#include <c10/util/Logging.h>
#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>

#include "comm/failure.h"
#include "comm/sockets.h"

namespace lockstep {
namespace {

using Cause = Report::Cause;
using namespace std::chrono_literals;

/// A rank that times out drops its connections a moment before it can say why.
constexpr auto kReportDelay = 500ms;
constexpr auto kStorePatience = 3s;
constexpr auto kLingerAfterFailure = 2s;
constexpr auto kLingerAfterSuccess = 10s;

/// Holds back LibTorch's log unless the user has asked for it. Its store warns of every failed
/// reverse name lookup, and logs with a stack trace each error that it also throws.
class QuietLog {
 public:
  QuietLog() {
    constexpr int kFatalOnly = 3;
    if (std::getenv("TORCH_CPP_LOG_LEVEL") == nullptr) FLAGS_caffe2_log_level = kFatalOnly;
  }
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog() { FLAGS_caffe2_log_level = before_; }

 private:
  int before_ = FLAGS_caffe2_log_level;
};

c10::intrusive_ptr<c10d::Store> open_store(const RankEnvironment& environment, bool serves,
                                           std::chrono::seconds timeout) {
  const StoreAddress& address = environment.store;
  const bool on_loopback =
      !address.served_by_launcher && (environment.is_one_machine() || is_loopback(address.host));
  const std::string host = on_loopback ? kLoopback : address.host;
  try {
    c10d::TCPStoreOptions options{
        .port = address.port, .isServer = serves, .waitWorkers = false, .timeout = timeout};
    if (serves && on_loopback) {
      // The store closes the socket that it is given, and no child process should inherit it.
      const Descriptor socket =
          address.socket ? Descriptor(*address.socket) : listen_on_loopback(address.port);
      options.masterListenFd = fcntl(socket.number(), F_DUPFD_CLOEXEC, 0);
    }
    return c10::make_intrusive<c10d::PrefixStore>(
        "lockstep/" + address.attempt, c10::make_intrusive<c10d::TCPStore>(host, options));
  } catch (const std::exception& error) {
    if (serves) {
      throw Error("rank 0 cannot serve the ranks' store on port {}; choose another MASTER_PORT: {}",
                  address.port, first_line(error));
    }
    throw PeerFailure("rank {} cannot reach the store that {} serves at {}:{}: {}",
                      environment.rank, address.served_by_launcher ? "torchrun" : "rank 0", host,
                      address.port, first_line(error));
  }
}

bool comes_true(std::chrono::milliseconds patience, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

std::string report_key(int rank) { return fmt::format("report/{}", rank); }
std::string cause_key(int rank) { return fmt::format("cause/{}", rank); }

void publish(c10d::Store& store, int rank, Report report) {
  store.set(report_key(rank), fmt::format("{} {}", static_cast<int>(report.cause), report.peer));
}

std::optional<Report> read_report(c10d::Store& store, int rank) {
  const std::string key = report_key(rank);
  if (!comes_true(kReportDelay, [&] { return store.check({key}); })) return std::nullopt;
  const std::string text = store.get_to_str(key);
  return Report{.cause = static_cast<Cause>(std::stoi(text)),
                .peer = std::stoi(text.substr(text.find(' ')))};
}

std::string describe_failure(c10d::Store& store, int rank) {
  if (!store.check({cause_key(rank)})) return fmt::format("rank {} failed", rank);
  return fmt::format("rank {} failed: {}", rank, store.get_to_str(cause_key(rank)));
}

std::string blame_peer(Report report, std::chrono::seconds timeout) {
  if (report.cause == Cause::peer_lost) return fmt::format("rank {} died", report.peer);
  return fmt::format("rank {} stalled: it did not answer within {} s", report.peer,
                     timeout.count());
}

/// The peer may only have given up on another rank, and nobody can say so any more.
std::string blame_without_reports(Report report, const StoreAddress& store) {
  if (store.served_by_launcher) {
    return fmt::format("torchrun's store and rank {} no longer answer", report.peer);
  }
  if (report.peer == 0) return "rank 0 no longer answers";
  return fmt::format("rank 0 and rank {} no longer answer", report.peer);
}

std::string follow_reports(c10d::Store& store, int rank, Report report,
                           std::chrono::seconds timeout) {
  std::vector<int> chain = {rank};
  while (const std::optional<Report> next = read_report(store, report.peer)) {
    if (next->cause == Cause::failed) return describe_failure(store, report.peer);
    if (next->cause == Cause::finished) {
      return fmt::format("rank {} ended without taking part", report.peer);
    }
    chain.push_back(report.peer);
    if (const auto cycle = std::ranges::find(chain, next->peer); cycle != chain.end()) {
      return fmt::format("{} did not meet within {} s: one was late, or their calls differ",
                         describe_ranks({cycle, chain.end()}), timeout.count());
    }
    report = *next;
  }
  return blame_peer(report, timeout);
}

}  // namespace

Rendezvous::Rendezvous(RankEnvironment environment, std::chrono::seconds timeout)
    : environment_(std::move(environment)), timeout_(timeout) {
  const QuietLog quiet;
  store_ = open_store(environment_, serves_store(), timeout_);
  meet("start");
}

Rendezvous::~Rendezvous() {
  report_end();
  const auto linger = !serves_store() ? 0s
                      : is_failing()  ? kLingerAfterFailure
                                      : kLingerAfterSuccess;
  try_store(linger + kStorePatience, [linger, size = environment_.size](c10d::Store& store) {
    store.add("left", 1);
    if (linger > 0s) comes_true(linger, [&] { return store.add("left", 0) == size; });
    return std::string();
  });
}

c10::intrusive_ptr<c10d::Store> Rendezvous::section(const std::string& name) const {
  return c10::make_intrusive<c10d::PrefixStore>("section/" + name, store_);
}

void Rendezvous::meet(const std::string& milestone) {
  const QuietLog quiet;
  const auto key_of = [milestone](int rank) { return fmt::format("{}/{}", milestone, rank); };
  try {
    if (store_->add(key_of(environment_.rank), 1) > 1) {
      throw InputError("two processes claim to be rank {}; is another run using port {}?",
                       environment_.rank, environment_.store.port);
    }
    if (store_->add(milestone, 1) == environment_.size) store_->set(milestone + "/all", "");
    store_->wait({milestone + "/all"}, timeout_);
  } catch (const c10::Error& error) {
    const auto absent =
        try_store(kStorePatience, [key_of, size = environment_.size](c10d::Store& store) {
          std::vector<int> ranks;
          for (int rank = 0; rank < size; ++rank) {
            if (!store.check({key_of(rank)})) ranks.push_back(rank);
          }
          return describe_ranks(ranks);
        });
    if (absent)
      throw PeerFailure("{} did not {} within {} s", *absent, milestone, timeout_.count());
    throw PeerFailure("the ranks' store closed before they could all {}: {}", milestone,
                      first_line(error));
  }
}

bool Rendezvous::is_failing() const {
  return has_failed_ || explanation_ || std::uncaught_exceptions() > exceptions_at_start_;
}

void Rendezvous::report_end() {
  if (std::exchange(reported_, true)) return;
  const Report report{.cause = is_failing() ? Cause::failed : Cause::finished};
  try_store(kStorePatience, [rank = environment_.rank, report](c10d::Store& store) {
    publish(store, rank, report);
    return std::string();
  });
}

void Rendezvous::report_failure(std::string_view cause) {
  has_failed_ = true;
  const std::string line(cause.substr(0, cause.find('\n')));
  if (!reported_ && !line.empty()) {
    try_store(kStorePatience, [key = cause_key(environment_.rank), line](c10d::Store& store) {
      store.set(key, line);
      return std::string();
    });
  }
  report_end();
}

std::string Rendezvous::explain(Report report) {
  if (explanation_) return *explanation_;
  reported_ = true;
  explanation_ = try_store(
      kStorePatience, [rank = environment_.rank, report, timeout = timeout_](c10d::Store& store) {
        publish(store, rank, report);
        return follow_reports(store, rank, report, timeout);
      });
  if (!explanation_) explanation_ = blame_without_reports(report, environment_.store);
  return *explanation_;
}

std::optional<std::string> Rendezvous::try_store(std::chrono::seconds patience, Errand errand) {
  if (!store_answers_) return std::nullopt;
  const QuietLog quiet;
  // A store's calls have no time limit of their own, so a thread that can be left behind makes
  // them.
  std::packaged_task<std::optional<std::string>()> task(
      [store = store_, errand = std::move(errand)]() -> std::optional<std::string> {
        try {
          return errand(*store);
        } catch (const c10::Error&) {
          return std::nullopt;
        }
      });
  auto result = task.get_future();
  std::thread runner(std::move(task));
  if (result.wait_for(patience) != std::future_status::ready) {
    runner.detach();
    store_answers_ = false;
    return std::nullopt;
  }
  runner.join();
  return result.get();
}

bool Rendezvous::serves_store() const {
  return environment_.rank == 0 && !environment_.store.served_by_launcher;
}

}  // namespace lockstep
