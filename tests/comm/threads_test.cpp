#include "comm/threads.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "comm/failure.h"
#include "support/ranks.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using GroupBody = std::function<void(Group&)>;

void run_in_one_group(int ranks, const GroupBody& body) {
  run_on_threads(ranks, [&](World& world) { body(*testing::group_of_all(world)); });
}

std::string failure_of(int ranks, const GroupBody& body) {
  return testing::error_of([&] { run_in_one_group(ranks, body); });
}

void sum(Group& group, const at::Tensor& tensor, std::string_view label = "sum") {
  group.all_reduce(tensor, Reduction::sum, label).wait();
}

TEST(Threads, OneRankRunsOnTheCallingThread) {
  std::thread::id used;
  run_on_threads(1, [&](World&) { used = std::this_thread::get_id(); });
  EXPECT_EQ(used, std::this_thread::get_id());
}

TEST(Threads, RanksHaveOneIntraOpThreadAndTheCallerKeepsItsOwn) {
  const int before = at::get_num_threads();
  at::set_num_threads(2);
  run_on_threads(3, [](World&) { EXPECT_EQ(at::get_num_threads(), 1); });
  EXPECT_EQ(at::get_num_threads(), 2);
  at::set_num_threads(before);
}

TEST(Threads, SumsAreInRankOrder) {
  // Only ((1e8 + 1) - 1e8) + 2 gives 2 in fp32.
  const std::vector<float> terms = {1e8F, 1, -1e8F, 2};
  run_in_one_group(4, [&](Group& group) {
    const at::Tensor values = at::full({4}, terms[group.rank()]);
    const at::Tensor part = at::empty({1});
    group.reduce_scatter(part, values, "scatter").wait();
    sum(group, values);
    EXPECT_EQ(part.item<float>(), 2);
    EXPECT_EQ(values[0].item<float>(), 2);
  });
}

TEST(Threads, AThousandRanksMeet) {
  run_in_one_group(1024, [](Group& group) {
    const at::Tensor total = at::full({1}, group.rank(), at::kLong);
    sum(group, total);
    EXPECT_EQ(total.item<int64_t>(), 1023 * 512);
  });
}

TEST(Threads, MismatchedCallsNameBothRanks) {
  const std::vector<std::pair<std::string, GroupBody>> deviations = {
      {"all_reduce 'other' of 2 Float", [](Group& group) { sum(group, at::ones({2}), "other"); }},
      {"all_reduce 'sum' of 3 Float", [](Group& group) { sum(group, at::ones({3})); }},
      {"all_reduce 'sum' of 2 Int", [](Group& group) { sum(group, at::ones({2}, at::kInt)); }},
      {"all_reduce 'sum' (max)",
       [](Group& group) { group.all_reduce(at::ones({2}), Reduction::max, "sum").wait(); }},
      {"all_gather 'sum'",
       [](Group& group) { group.all_gather(at::ones({4}), at::ones({2}), "sum").wait(); }},
  };
  for (const auto& [described, deviate] : deviations) {
    const auto body = [&](Group& group) {
      group.rank() == 0 ? sum(group, at::ones({2})) : deviate(group);
    };
    EXPECT_THAT(failure_of(2, body), AllOf(HasSubstr("rank 0 makes all_reduce 'sum' of 2 Float"),
                                           HasSubstr("rank 1 makes " + described)));
  }
}

TEST(Threads, AllToAllCountsMustAgree) {
  const auto body = [](Group& group) {
    const int64_t extra = group.rank();
    group.all_to_all(at::empty({2}), at::ones({2 + extra}), {1, 1}, {1 + extra, 1}, "rows").wait();
  };
  EXPECT_THAT(failure_of(2, body), HasSubstr("rank 1 sends 2 rows to rank 0, which expects 1"));
}

TEST(Threads, AReceiveMustFitItsSend) {
  const auto body = [](Group& group) {
    (group.rank() == 0 ? group.send(at::ones({2}), 1, "x") : group.receive(at::ones({3}), 0, "x"))
        .wait();
  };
  EXPECT_THAT(failure_of(2, body), HasSubstr("rank 1 makes receive 'x' of 3 Float"));
}

TEST(Threads, TwoSendsThatWaitForEachOtherAreADeadlock) {
  const auto body = [](Group& group) { group.send(at::ones({1}), 1 - group.rank(), "x").wait(); };
  EXPECT_EQ(failure_of(2, body),
            "deadlock: no rank can go on\n"
            "  rank 0 waits in send 'x' of group 'all' for rank 1\n"
            "  rank 1 waits in send 'x' of group 'all' for rank 0");
}

TEST(Threads, ASkippedCollectiveIsADeadlock) {
  const auto body = [](Group& group) {
    if (group.rank() != 2) sum(group, at::ones({1}));
  };
  EXPECT_THAT(failure_of(4, body),
              AllOf(HasSubstr("ranks 0-1, 3 wait in all_reduce 'sum' of group 'all' for rank 2"),
                    HasSubstr("rank 2 finished")));
}

TEST(Threads, AHandleThatIsDroppedUnwaitedIsNamed) {
  const auto body = [](Group& group) {
    if (group.rank() == 0) static_cast<void>(group.send(at::ones({1}), 1, "lost"));
    sum(group, at::ones({1}));
    if (group.rank() == 1) group.receive(at::ones({1}), 0, "lost").wait();
  };
  EXPECT_THAT(failure_of(2, body), HasSubstr("rank 0 dropped its handle without waiting"));
}

TEST(Threads, TheFirstFailureAbortsEveryWaitAndKeepsItsType) {
  std::atomic<int> aborted = 0;
  const auto body = [&](Group& group) {
    if (group.rank() == 2) throw InputError("bad row");
    try {
      sum(group, at::ones({1}));
    } catch (const PeerFailure&) {
      ++aborted;
      throw;
    }
  };
  EXPECT_THAT([&] { run_in_one_group(4, body); }, ThrowsMessage<InputError>("rank 2: bad row"));
  EXPECT_EQ(aborted, 3);
}

TEST(Threads, AnErrorFromATenNamesItsRank) {
  const auto body = [](World& world) { at::ones({2}).add_(at::ones({2 + world.rank()})); };
  EXPECT_THAT([&] { run_on_threads(2, body); }, ThrowsMessage<c10::Error>(HasSubstr("on rank 1")));
}

TEST(Threads, LongListsOfRanksAreCutShort) {
  EXPECT_EQ(describe_ranks({0, 2, 4, 6, 8, 10, 12, 14, 15, 20, 22}),
            "ranks 0, 2, 4, 6, 8, 10, 12, 14-15 and 2 more");
}

}  // namespace
}  // namespace lockstep
