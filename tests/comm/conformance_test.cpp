// What every implementation of Group promises. Results are compared with ATen on whole tensors.

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <gmock/gmock.h>

#include <array>
#include <ranges>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "comm/backend_group.h"
#include "comm/threads.h"
#include "support/ranks.h"

namespace lockstep {
namespace {

using testing::group_of_all;
using testing::RankBody;

constexpr int kRanks = 3;
constexpr std::array kReducible = {at::kFloat, at::kBFloat16, at::kHalf, at::kDouble,
                                   at::kLong,  at::kInt,      at::kChar, at::kByte};
constexpr std::array kMovable = {at::kFloat, at::kBFloat16, at::kLong, at::kBool,
                                 at::kFloat8_e4m3fn};

struct Threads {
  static void run(const RankBody& body) { run_on_threads(kRanks, body); }
};

struct Processes {
  static void run(const RankBody& body) {
    testing::expect_success(testing::run_on_processes(kRanks, body));
  }
};

/// The group that NCCL uses, with Gloo's own collectives standing in.
struct BackendCollectives {
  class StandIn final : public CheckedWorld {
   public:
    StandIn(int rank, c10::intrusive_ptr<c10d::Store> store)
        : CheckedWorld(rank, kRanks, at::kCPU), store_(std::move(store)) {}

   private:
    std::unique_ptr<Group> connect(Membership group) override {
      const int size = static_cast<int>(group.members.size());
      auto backend = make_gloo_backend(c10::make_intrusive<c10d::PrefixStore>(group.key, store_),
                                       {.rank = group.rank, .size = size, .local_size = size},
                                       std::chrono::seconds(60));
      backends_.push_back(backend);
      return make_backend_group(std::move(backend), std::move(group));
    }

    c10::intrusive_ptr<c10d::Store> store_;
    std::vector<c10::intrusive_ptr<c10d::Backend>> backends_;  ///< Open until all ranks are done.
  };

  static void run(const RankBody& body) {
    const auto store = c10::make_intrusive<c10d::HashStore>();
    run_on_threads(kRanks, [&](World& threads) {
      StandIn world(threads.rank(), store);
      body(world);
      group_of_all(threads)->all_reduce(at::ones({1}), Reduction::sum, "done").wait();
    });
  }
};

template <typename Transport>
class Conformance : public ::testing::Test {};
using Transports = ::testing::Types<Threads, Processes, BackendCollectives>;
TYPED_TEST_SUITE(Conformance, Transports);

/// The same on every rank. Small whole numbers, whose sums are exact in every dtype.
at::Tensor shared_values(at::IntArrayRef shape, at::ScalarType dtype = at::kFloat) {
  return at::randint(16, shape, at::detail::createCPUGenerator(7), at::kLong).to(dtype);
}

bool same_bits(const at::Tensor& one, const at::Tensor& other) {
  return one.sizes() == other.sizes() && one.dtype() == other.dtype() &&
         at::equal(one.flatten().view(at::kByte), other.flatten().view(at::kByte));
}

void expect_reductions(Group& group, int64_t count, at::ScalarType dtype) {
  SCOPED_TRACE(fmt::format("{} {}", count, c10::toString(dtype)));
  const at::Tensor all = shared_values({kRanks, kRanks, count}, dtype);
  const at::Tensor sum = all[group.rank()].clone();
  const at::Tensor max = sum.clone();
  const at::Tensor part = at::empty({count}, dtype);
  group.reduce_scatter(part, sum, "part").wait();
  EXPECT_TRUE(same_bits(sum, all[group.rank()]));
  group.all_reduce(sum, Reduction::sum, "sum").wait();
  group.all_reduce(max, Reduction::max, "max").wait();
  EXPECT_TRUE(same_bits(sum, all.sum(0).to(dtype)));
  EXPECT_TRUE(same_bits(max, all.amax(0)));
  EXPECT_TRUE(same_bits(part, sum[group.rank()]));
}

TYPED_TEST(Conformance, Reduces) {
  TypeParam::run([](World& world) {
    const auto group = group_of_all(world);
    for (const at::ScalarType dtype : kReducible) expect_reductions(*group, 5, dtype);
    for (const int64_t count : {0, 1, 7001, 400'003}) expect_reductions(*group, count, at::kFloat);

    const at::Tensor any = at::scalar_tensor(world.rank() == 1, at::kBool);
    group->all_reduce(any, Reduction::max, "any").wait();
    EXPECT_TRUE(same_bits(any, at::scalar_tensor(true, at::kBool)));
  });
}

TYPED_TEST(Conformance, Gathers) {
  TypeParam::run([](World& world) {
    const auto group = group_of_all(world);
    for (const at::ScalarType dtype : kMovable) {
      for (const int64_t count : {0, 5, 100'000}) {
        const at::Tensor all = shared_values({kRanks, count}, dtype);
        const at::Tensor output = at::empty_like(all);
        group->all_gather(output, all[world.rank()], "gather").wait();
        EXPECT_TRUE(same_bits(output, all));
      }
    }
    const at::Tensor in_place = at::full({kRanks}, world.rank(), at::kLong);
    group->all_gather(in_place, in_place[world.rank()], "in place").wait();
    EXPECT_TRUE(same_bits(in_place, at::arange(kRanks)));
  });
}

/// `rows[from][to]` rows travel from one rank to another.
void expect_all_to_all(Group& group, const std::vector<std::vector<int64_t>>& rows,
                       at::ScalarType dtype) {
  const at::Tensor pool = shared_values({kRanks, kRanks, 8, 2}, dtype);
  const int me = group.rank();
  std::vector<at::Tensor> outgoing;
  std::vector<at::Tensor> incoming;
  std::vector<int64_t> output_rows;
  for (int peer = 0; peer < kRanks; ++peer) {
    outgoing.push_back(pool[me][peer].narrow(0, 0, rows[me][peer]));
    incoming.push_back(pool[peer][me].narrow(0, 0, rows[peer][me]));
    output_rows.push_back(rows[peer][me]);
  }
  const at::Tensor output = at::empty_like(at::cat(incoming));
  group.all_to_all(output, at::cat(outgoing), output_rows, rows[me], "rows").wait();
  EXPECT_TRUE(same_bits(output, at::cat(incoming)));
}

TYPED_TEST(Conformance, ExchangesUnevenAndEmptyRows) {
  TypeParam::run([](World& world) {
    const auto group = group_of_all(world);
    for (const at::ScalarType dtype : kMovable) {
      expect_all_to_all(*group, {{1, 2, 3}, {4, 0, 6}, {0, 8, 1}}, dtype);
      expect_all_to_all(*group, {{0, 2, 0}, {0, 3, 0}, {0, 0, 0}}, dtype);
      expect_all_to_all(*group, {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, dtype);
    }
  });
}

TYPED_TEST(Conformance, DeliversMessagesInOrder) {
  TypeParam::run([](World& world) {
    if (world.rank() == 1) return;
    // Group ranks follow the list, not the world's order.
    const auto pair = world.make_group("pair", {2, 0});
    EXPECT_EQ(pair->rank(), world.rank() == 2 ? 0 : 1);
    for (const at::ScalarType dtype : kMovable) {
      const at::Tensor sent = shared_values({4, 50'000}, dtype);
      const at::Tensor received = at::empty_like(sent);
      std::vector<Handle> handles;
      for (const int64_t row : {0, 1, 2, 3}) {
        handles.push_back(pair->rank() == 0 ? pair->send(sent[row], 1, "row")
                                            : pair->receive(received[row], 0, "row"));
      }
      for (Handle& handle : handles | std::views::reverse) handle.wait();
      if (pair->rank() == 1) EXPECT_TRUE(same_bits(received, sent));
    }
    const at::Tensor nothing = at::empty({0});
    (pair->rank() == 0 ? pair->send(nothing, 1, "") : pair->receive(nothing, 0, "")).wait();
  });
}

TYPED_TEST(Conformance, OperationsInFlightMayBeWaitedForInAnyOrder) {
  TypeParam::run([](World& world) {
    const std::array groups = {group_of_all(world, "one"), group_of_all(world, "other")};
    const at::Tensor all = shared_values({2, kRanks, 30'000});
    const at::Tensor gathered = at::empty_like(all);
    const at::Tensor sums = all.select(1, world.rank()).clone();
    std::vector<Handle> handles;
    // Groups with the same members are independent, so ranks need not take them in one order.
    for (const int index : {world.rank() % 2, 1 - (world.rank() % 2)}) {
      handles.push_back(groups[index]->all_reduce(sums[index], Reduction::sum, "sum"));
      handles.push_back(
          groups[index]->all_gather(gathered[index], all[index][world.rank()], "all"));
    }
    std::ranges::rotate(handles, handles.begin() + world.rank());
    for (Handle& handle : handles) handle.wait();
    EXPECT_TRUE(same_bits(gathered, all));
    EXPECT_TRUE(same_bits(sums, all.sum(1)));
  });
}

TYPED_TEST(Conformance, HoldsTensorsUntilTheWaitAndLeavesAutogradAlone) {
  TypeParam::run([](World& world) {
    const auto alone = world.make_group("alone", {world.rank()});
    for (const auto all = group_of_all(world); Group* group : {all.get(), alone.get()}) {
      const at::Tensor weight = at::ones({4}).requires_grad_();
      const at::Tensor gathered = at::empty({group->size(), 4});
      const int64_t version = weight._version();
      for (const bool reduces : {true, false}) {
        Handle handle = reduces ? group->all_reduce(weight, Reduction::sum, "sum")
                                : group->all_gather(gathered, weight, "gather");
        EXPECT_GT(weight.use_count(), 1);
        handle.wait();
        EXPECT_EQ(weight.use_count(), 1);
        EXPECT_EQ(weight.storage().use_count(), 1);
        handle.wait();
      }
      EXPECT_EQ(weight._version(), version);
      EXPECT_FALSE(gathered.requires_grad());
      EXPECT_TRUE(at::equal(gathered, at::full_like(gathered, group->size())));
    }
  });
}

}  // namespace
}  // namespace lockstep
