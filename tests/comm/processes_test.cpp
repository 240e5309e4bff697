#include "comm/processes.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "support/ranks.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using testing::error_of;
using testing::expect_success;
using testing::group_of_all;
using ::testing::HasSubstr;
using testing::run_on_processes;

void sum(Group& group) { group.all_reduce(at::ones({1}), Reduction::sum, "loss").wait(); }

/// The addresses that this process listens on, as the kernel has them.
std::vector<std::string> listening_addresses() {
  std::vector<std::string> addresses;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t length = sizeof listens;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length);
    if (listens == 0) continue;
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    length = sizeof storage;
    getsockname(descriptor, address, &length);
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(address, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    addresses.emplace_back(host.data());
  }
  return addresses;
}

/// Each rank waits for the next, so only one of them is waiting for the last.
void wait_in_a_chain(World& world, const std::function<void()>& last_rank) {
  const auto group = group_of_all(world);
  sum(*group);
  if (world.rank() == world.size() - 1) return last_rank();
  group->receive(at::empty({1}), world.rank() + 1, "activations").wait();
}

TEST(Processes, AWorldOfOneOpensNoSocket) {
  const auto world = join_world(std::nullopt, DeviceChoice::cpu, 1s);
  sum(*group_of_all(*world));
  EXPECT_EQ(world->size(), 1);
  EXPECT_THAT(listening_addresses(), ::testing::IsEmpty());
}

TEST(Processes, AskingForAGpuWhereThereIsNoneIsAnError) {
  if (at::hasCUDA()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_THAT(error_of([] { join_world(std::nullopt, DeviceChoice::cuda, 1s); }),
              HasSubstr("set device=cpu"));
  EXPECT_EQ(join_world(std::nullopt, DeviceChoice::automatic, 1s)->device(), at::kCPU);
}

TEST(Processes, LocalRanksListenOnLoopbackAloneAndGroupsOpenNothingMore) {
  expect_success(run_on_processes(2, [](World& world) {
    std::vector<std::unique_ptr<Group>> groups;
    for (int count = 0; count < 15; ++count) sum(*groups.emplace_back(group_of_all(world)));
    const size_t gloo_and_store = world.rank() == 0 ? 2 : 1;
    EXPECT_EQ(listening_addresses(), std::vector<std::string>(gloo_and_store, "127.0.0.1"));
  }));
}

TEST(Processes, SumsAreInRankOrder) {
  expect_success(run_on_processes(4, [](World& world) {
    const at::Tensor all = at::randn({4, 1'100'001}, at::detail::createCPUGenerator(1));
    const at::Tensor total = all[world.rank()].clone();
    group_of_all(world)->all_reduce(total, Reduction::sum, "sum").wait();
    EXPECT_TRUE(at::equal(total, all[0] + all[1] + all[2] + all[3]));
  }));
}

TEST(Processes, WhatARankSendsJustBeforeItEndsArrives) {
  expect_success(run_on_processes(2, [](World& world) {
    const auto group = group_of_all(world);
    const at::Tensor sent = at::arange(2'000'000);
    if (world.rank() == 0) return group->send(sent, 1, "last").wait();
    const at::Tensor received = at::empty_like(sent);
    group->receive(received, 0, "last").wait();
    EXPECT_TRUE(at::equal(received, sent));
  }));
}

TEST(Processes, EveryRankNamesTheOneThatDied) {
  const auto outcomes =
      run_on_processes(4, [](World& world) { wait_in_a_chain(world, [] { raise(SIGKILL); }); });
  for (const int rank : {0, 1, 2}) {
    EXPECT_THAT(outcomes[rank].errors, AllOf(::testing::StartsWith("peer failure: "),
                                             ::testing::EndsWith("because rank 3 died")));
  }
}

TEST(Processes, TheDeathOfTheRankThatServesTheStoreIsNamed) {
  const auto outcomes = run_on_processes(3, [](World& world) {
    const auto group = group_of_all(world);
    if (world.rank() == 0) raise(SIGKILL);
    sum(*group);
  });
  for (const int rank : {1, 2}) EXPECT_THAT(outcomes[rank].errors, HasSubstr("because rank 0"));
}

TEST(Processes, EveryRankNamesTheOneThatStalled) {
  const auto outcomes = run_on_processes(
      3, [](World& world) { wait_in_a_chain(world, [] { raise(SIGSTOP); }); }, 4s, {2});
  for (const int rank : {0, 1}) {
    EXPECT_EQ(outcomes[rank].errors,
              "peer failure: receive 'activations' of group 'all' cannot finish because rank 2 "
              "stalled: it did not answer within 4 s");
  }
}

TEST(Processes, ARankThatThrowsWithAReductionInFlightLeavesAtOnce) {
  const auto outcomes = run_on_processes(2, [](World& world) {
    const auto group = group_of_all(world);
    if (world.rank() == 1) return group->receive(at::empty({1}), 0, "x").wait();
    const Handle unwaited = group->all_reduce(at::ones({1}), Reduction::sum, "never");
    throw Error("disk full");
  });
  EXPECT_EQ(outcomes[0].errors, "error: disk full");
  EXPECT_THAT(outcomes[1].errors, HasSubstr("because rank 0 failed"));
}

TEST(Processes, ARankThatSkipsACollectiveIsNamed) {
  const auto outcomes = run_on_processes(2, [](World& world) {
    const auto group = group_of_all(world);
    if (world.rank() == 0) sum(*group);
  });
  EXPECT_THAT(outcomes[0].errors, HasSubstr("all_reduce 'loss' of group 'all' cannot finish "
                                            "because rank 1 ended without taking part"));
}

TEST(Processes, GroupsMadeInDifferentOrdersAreRefused) {
  const auto outcomes = run_on_processes(
      2, [](World& world) { sum(*group_of_all(world, world.rank() == 0 ? "data" : "tensor")); });
  EXPECT_THAT(outcomes[1].errors, HasSubstr("group 'tensor' of ranks 0-1, but rank 0 is making"));
}

TEST(Processes, RanksThatNeverStartAreNamed) {
  const RankEnvironment first{
      .size = 3, .local_size = 3, .store = {.port = port_of(listen_on_loopback())}};
  EXPECT_EQ(error_of([&] { join_world(first, DeviceChoice::cpu, 1s); }),
            "ranks 1-2 did not start within 1 s");
}

TEST(Processes, AStorePortThatIsTakenIsAnError) {
  const Descriptor taken = listen_on_loopback();
  const RankEnvironment first{.size = 2, .local_size = 2, .store = {.port = port_of(taken)}};
  EXPECT_THAT(error_of([&] { join_world(first, DeviceChoice::cpu, 1s); }),
              AllOf(HasSubstr("MASTER_PORT"), HasSubstr("already in use")));
}

}  // namespace
}  // namespace lockstep
