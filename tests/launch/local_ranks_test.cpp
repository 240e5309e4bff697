#include "launch/local_ranks.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <sched.h>

#include <csignal>
#include <cstdlib>
#include <sstream>

#include "support/ranks.h"

namespace lockstep {
namespace {

using ::testing::EndsWith;
using testing::exit_now;
using testing::RankBody;
using testing::RankOutcome;

void meet(Group& group) { group.all_reduce(at::ones({1}), Reduction::sum, "meet").wait(); }

[[noreturn]] void sleep_for_ever() {
  while (true) pause();
}

/// A rank as the real program runs it. Each prints its process id first.
[[noreturn]] void be_a_rank(const RankEnvironment& environment, const RankBody& body) {
  fmt::print(stderr, "{}\n", getpid());
  try {
    const auto world = join_world(environment, DeviceChoice::cpu, std::chrono::seconds(60));
    meet(*testing::group_of_all(*world));
    body(*world);
  } catch (const PeerFailure&) {
    exit_now(kPeerFailedStatus);
  } catch (const InputError&) {
    exit_now(2);
  }
  exit_now(::testing::Test::HasFailure() ? 1 : 0);
}

/// Runs a launcher in a process of its own, and checks that no rank outlives it. The launcher and
/// the ranks repeat the test up to this call.
RankOutcome launch(int ranks, const RankBody& body, const Variables& variables = {}) {
  if (const auto environment = rank_environment()) be_a_rank(*environment, body);
  if (std::getenv("LOCKSTEP_TEST_LAUNCHER") != nullptr) {
    if (!variables.contains("OMP_NUM_THREADS")) unsetenv("OMP_NUM_THREADS");
    unsetenv("OMP_WAIT_POLICY");
    exit_now(run_local_ranks(ranks, testing::this_test_alone()));
  }
  Command command{.environment = variables};
  command.environment["LOCKSTEP_TEST_LAUNCHER"] = "1";
  testing::TestCopy launcher(command);
  RankOutcome outcome{.status = launcher.process().wait()};
  std::istringstream errors(launcher.errors());
  for (int rank = 0; rank < ranks; ++rank) {
    pid_t id = 0;
    errors >> id >> std::ws;
    EXPECT_GT(id, 0) << launcher.errors();
    EXPECT_FALSE(exists(Path("/proc") / std::to_string(id)));
  }
  std::getline(errors, outcome.errors, '\0');
  return outcome;
}

int cores() {
  cpu_set_t set;
  sched_getaffinity(0, sizeof set, &set);
  return CPU_COUNT(&set);
}

TEST(LocalRanks, FormOneWorldAndShareTheCores) {
  const RankOutcome outcome = launch(2, [](World& world) {
    EXPECT_EQ(world.size(), 2);
    EXPECT_STREQ(std::getenv("OMP_NUM_THREADS"), std::to_string(std::max(1, cores() / 2)).c_str());
  });
  testing::expect_success({outcome});
}

TEST(LocalRanks, KeepAChosenThreadCountAndWaitPassivelyWhenItIsTooHigh) {
  const std::string chosen = std::to_string(cores());
  const auto body = [&](World&) {
    EXPECT_STREQ(std::getenv("OMP_NUM_THREADS"), chosen.c_str());
    EXPECT_STREQ(std::getenv("OMP_WAIT_POLICY"), "passive");
  };
  testing::expect_success({launch(2, body, {{"OMP_NUM_THREADS", chosen}})});
}

TEST(LocalRanks, ADeathStopsEvenARankThatIgnoresTheRequest) {
  std::signal(SIGTERM, rank_environment() ? SIG_IGN : SIG_DFL);
  const RankOutcome outcome = launch(3, [](World& world) {
    if (world.rank() == 1) raise(SIGKILL);
    sleep_for_ever();
  });
  EXPECT_EQ(outcome.status.code, 1);
  EXPECT_EQ(outcome.errors, "lockstep: rank 1 was killed by signal 9 (Killed)\n");
}

TEST(LocalRanks, TheCauseIsNamedThoughItsPeersExitFirst) {
  // Rank 0 serves the store, so it stays until the others have gone.
  const RankOutcome outcome = launch(3, [](World& world) {
    const auto group = testing::group_of_all(world);
    if (world.rank() == 0) throw InputError("bad row");
    meet(*group);
  });
  EXPECT_EQ(outcome.status.code, 2);
  EXPECT_EQ(outcome.errors, "lockstep: rank 0 exited with status 2\n");
}

TEST(LocalRanks, ARankThatOutlastsThoseWhoGaveUpHasStalled) {
  const RankOutcome outcome = launch(2, [](World& world) {
    const auto group = testing::group_of_all(world);
    meet(*group);
    if (world.rank() == 0) sleep_for_ever();
    throw PeerFailure("timed out");
  });
  EXPECT_EQ(outcome.status.code, 1);
  EXPECT_EQ(outcome.errors, "lockstep: rank 0 stalled, and rank 1 gave up waiting\n");
}

class LocalRanksSignal : public ::testing::TestWithParam<int> {};

TEST_P(LocalRanksSignal, IsPassedOn) {
  const RankOutcome outcome = launch(2, [](World& world) {
    if (world.rank() == 0) kill(getppid(), GetParam());
    sleep_for_ever();
  });
  EXPECT_EQ(outcome.status.code, 128 + GetParam());
  EXPECT_THAT(outcome.errors, EndsWith(fmt::format("stopped by signal {} ({})\n", GetParam(),
                                                   strsignal(GetParam()))));
}

INSTANTIATE_TEST_SUITE_P(Each, LocalRanksSignal, ::testing::Values(SIGINT, SIGTERM));

TEST(LocalRanks, RefuseACountBelowOne) { EXPECT_THROW(run_local_ranks(0, {}), InputError); }

}  // namespace
}  // namespace lockstep
