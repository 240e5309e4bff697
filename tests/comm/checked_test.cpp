#include "comm/checked.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <gmock/gmock.h>

#include "comm/threads.h"
#include "support/ranks.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

TEST(Checks, ABadCallIsRefusedBeforeAnyPeerSeesIt) {
  run_on_threads(2, [](World& world) {
    const auto group = testing::group_of_all(world);
    const at::Tensor four = at::ones({4});
    const auto refuses = [](const std::function<Handle()>& call, const char* why) {
      EXPECT_THAT(error_of([&] { call().wait(); }), HasSubstr(why));
    };
    refuses([&] { return group->all_reduce(four.view({2, 2}).t(), Reduction::sum, "x"); },
            "all_reduce 'x': the tensor of shape [2, 2] and strides [1, 2] is not contiguous");
    refuses([&] { return group->all_reduce(four.to(at::kBool), Reduction::sum, "x"); },
            "Bool cannot be reduced");
    refuses([&] { return group->all_reduce({}, Reduction::sum, "x"); }, "undefined");
    refuses([&] { return group->all_reduce(four.to(at::kMeta), Reduction::sum, "x"); }, "on meta");
    refuses([&] { return group->all_gather(four, at::ones({3}), "x"); },
            "2 members with 3 elements each do not make 4");
    refuses([&] { return group->all_gather(four, at::ones({2}, at::kInt), "x"); }, "the input a");
    refuses([&] { return group->reduce_scatter(four.narrow(0, 0, 2), four, "x"); }, "overlaps");
    refuses([&] { return group->all_to_all(at::ones({4}), four, {2, 2}, {2, 1}, "x"); },
            "the counts [2, 1] do not share the rows of shape [4]");
    refuses([&] { return group->all_to_all(at::ones({4}), four, {2, 2}, {1, 3}, "x"); }, "itself");
    refuses([&] { return group->all_to_all(at::ones({4, 2}), four, {2, 2}, {2, 2}, "x"); },
            "differ in length");
    refuses([&] { return group->send(four, world.rank(), "x"); }, "has no peer");
    refuses([&] { return group->receive(four, 2, "x"); }, "has no peer 2");
  });
}

TEST(Checks, AGroupNeedsDistinctMembersWithThisRankAmongThem) {
  run_on_threads(1, [](World& world) {
    for (const std::vector<int>& members : {std::vector<int>{}, {1}, {0, 0}, {0, 1}, {-1, 0}}) {
      EXPECT_THAT(error_of([&] { world.make_group("g", members); }), HasSubstr("distinct ranks"));
    }
  });
}

TEST(Checks, AGroupOfOneCopiesAndAllowsAliases) {
  const auto group = make_solo_group();
  const at::Tensor input = at::arange(6.0).view({3, 2});
  const at::Tensor output = at::zeros({6});
  group->reduce_scatter(output, input, "copy").wait();
  group->all_to_all(output, output, {6}, {6}, "alias").wait();
  EXPECT_TRUE(at::equal(output, input.flatten()));
}

TEST(Checks, TracesNameOperationsAndTheirWaits) {
  static thread_local std::vector<std::string> names;
  run_on_threads(2, [](World& world) {
    const auto note = [](const at::RecordFunction& scope) {
      names.emplace_back(scope.name());
      return std::unique_ptr<at::ObserverContext>();
    };
    at::addThreadLocalCallback(
        at::RecordFunctionCallback(note).scopes({at::RecordScope::USER_SCOPE}));
    testing::group_of_all(world)->all_reduce(at::ones({1}), Reduction::sum, "norm").wait();
    EXPECT_THAT(names, ::testing::ElementsAre("all_reduce 'norm'", "wait for all_reduce 'norm'"));
  });
}

}  // namespace
}  // namespace lockstep
