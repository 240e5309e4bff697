#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "base/process.h"
#include "comm/processes.h"
#include "comm/sockets.h"
#include "support/scratch.h"

namespace lockstep::testing {

inline std::unique_ptr<Group> group_of_all(World& world, const std::string& name = "all") {
  std::vector<int> everyone(world.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return world.make_group(name, everyone);
}

/// The arguments that make this program run the current test alone.
inline std::vector<std::string> this_test_alone() {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  return {fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name()),
          "--gtest_brief=1"};
}

[[noreturn]] inline void exit_now(int status) {
  std::fflush(nullptr);
  _exit(status);
}

/// A copy of this program that runs the current test, with its standard error in a file.
class TestCopy {
 public:
  explicit TestCopy(Command command) : process_(redirected(std::move(command))) {}

  Process& process() { return process_; }
  std::string errors() const { return read_file(folder_ / "errors"); }

 private:
  Command redirected(Command command) const {
    command.arguments = this_test_alone();
    command.arguments.insert(command.arguments.begin(), "/proc/self/exe");
    command.descriptors[STDERR_FILENO] = errors_.number();
    return command;
  }

  Scratch folder_;
  Descriptor errors_{open(folder_.write("errors", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)};
  Process process_;
};

struct RankOutcome {
  ExitStatus status;
  std::string errors;  ///< Standard error, which ends with the message of what the rank threw.
};

using RankBody = std::function<void(World&)>;

[[noreturn]] inline void be_a_rank(const RankEnvironment& environment, const RankBody& body,
                                   std::chrono::seconds timeout) {
  try {
    body(*join_world(environment, DeviceChoice::cpu, timeout));
  } catch (const PeerFailure& failure) {
    fmt::print(stderr, "peer failure: {}", failure.what());
    exit_now(1);
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}", error.what());
    exit_now(1);
  }
  exit_now(::testing::Test::HasFailure() ? 1 : 0);
}

/// Runs `body` on real processes that nothing supervises. Each repeats the test up to this call, so
/// a test may make only one. Ranks in `to_kill` are killed once the others have ended.
inline std::vector<RankOutcome> run_on_processes(
    int ranks, const RankBody& body, std::chrono::seconds timeout = std::chrono::seconds(60),
    const std::vector<int>& to_kill = {}) {
  if (const auto environment = rank_environment()) be_a_rank(*environment, body, timeout);
  std::vector<std::unique_ptr<TestCopy>> copies;
  {
    const Descriptor store = listen_on_loopback();
    for (int rank = 0; rank < ranks; ++rank) {
      Command command{.environment =
                          local_rank_variables(rank, ranks, port_of(store), store.number())};
      command.environment["OMP_NUM_THREADS"] = "1";
      if (rank == 0) command.descriptors[store.number()] = store.number();
      copies.push_back(std::make_unique<TestCopy>(command));
    }
  }
  std::vector<RankOutcome> outcomes(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    if (std::ranges::find(to_kill, rank) != to_kill.end()) continue;
    outcomes[rank].status = copies[rank]->process().wait();
    outcomes[rank].errors = copies[rank]->errors();
  }
  return outcomes;
}

/// Every rank must succeed and say nothing on standard error.
inline void expect_success(const std::vector<RankOutcome>& outcomes) {
  for (const RankOutcome& outcome : outcomes) {
    EXPECT_TRUE(outcome.status.succeeded()) << to_string(outcome.status);
    EXPECT_EQ(outcome.errors, "");
  }
}

}  // namespace lockstep::testing
