#include <gmock/gmock.h>

#include "base/error.h"
#include "infer/frozen_models.h"

namespace lockstep::testing {
namespace {

using RunnerTest = FrozenModels;

const std::vector<int64_t> kCaptured{0, 2, 2, 4, 4};
constexpr double kRounding = 2e-4;

TEST_F(RunnerTest, EveryLayoutCapturesWhatOneRankDoes) {
  const TokenIds ids = drawn_ids(1, 23);
  for (const auto& entry : tiny_configs()) {
    const std::string& family = entry.first;
    at::Tensor expected;
    on_replica(family, {},
               [&](Runner& runner) { expected = runner.capture(ids, kCaptured).planes; });
    ASSERT_THAT(expected.sizes(), ::testing::ElementsAre(23, 5, 16));
    if (family == "minimax_m2") {
      on_replica(family, {"serve.tensor=2", "serve.expert=1"}, [&](Runner& runner) {
        EXPECT_LT(largest_difference(runner.capture(ids, kCaptured).planes, expected), kRounding);
      });
    }
    const Overrides layout{"serve.tensor=2",
                           has_experts(family) ? "serve.expert=4" : "serve.tensor=4"};
    on_replica(family, layout, [&](Runner& runner) {
      const at::Tensor planes = runner.capture(ids, kCaptured).planes;
      if (runner.groups().rank() != 0) return;
      EXPECT_LT(largest_difference(planes, expected), kRounding) << family;
    });
  }
}

TEST_F(RunnerTest, OnlyTheLastPlaneIsNormed) {
  on_replica("llama", {"model.config.rms_norm_eps=1e-6"}, [&](Runner& runner) {
    const TokenIds ids = drawn_ids(2, 5);
    const at::Tensor planes = runner.capture(ids, kCaptured).planes;
    EXPECT_EQ(largest_difference(planes.select(1, 0), runner.embed(ids)), 0);
    const at::Tensor raw = planes.select(1, 3);
    EXPECT_GT(largest_difference(planes.select(1, 4), raw), 0.1);
    EXPECT_LT(largest_difference(planes.select(1, 4), at::rms_norm(raw, {16}, {}, 1e-6)), 1e-5);
  });
}

TEST_F(RunnerTest, BadRequestsAreRefused) {
  on_replica("llama", {}, [&](Runner& runner) {
    EXPECT_THROW(runner.capture(TokenIds{}, {4}), InputError);
    EXPECT_THROW(runner.capture(TokenIds{64}, {4}), InputError);
    EXPECT_THROW(runner.capture(TokenIds{-1}, {4}), InputError);
    EXPECT_THROW(runner.capture(TokenIds{1}, {5, 4}), InputError);
    EXPECT_THROW(runner.capture(TokenIds{1}, {1, 3}), InputError);
    KvCache cache(1);
    EXPECT_THROW(runner.extend(cache, {{0, {1}}, {0, {2}}}, {4}), Error);
    EXPECT_THROW(cache.roll_back(0, 1), Error);
  });
}

/// Three sequences grow by runs of drawn lengths, followed by wrong tokens that are rolled back.
void expect_cache_to_change_nothing(Runner& runner, const std::string& what) {
  constexpr int64_t kLength = 90;
  std::vector<TokenIds> texts;
  std::vector<at::Tensor> expected;
  for (int64_t slot = 0; slot < 3; ++slot) {
    texts.push_back(drawn_ids(10 + slot, kLength));
    expected.push_back(runner.capture(texts.back(), kCaptured).planes);
  }
  KvCache cache(3);
  runner.extend(cache, {{1, drawn_ids(9, 11)}}, kCaptured);
  cache.roll_back(1, 0);

  const RandomStream draws(5, "runs");
  for (int64_t round = 0; round < 9; ++round) {
    std::vector<Continuation> pass;
    std::vector<Range> parts;
    for (const int64_t slot : {2, 0, 1}) {
      const uint64_t bits = draws.bits((3 * round) + slot);
      if (slot == 0 && round % 3 == 1) continue;
      const int64_t count = round == 3 * slot ? 37 : 1 + static_cast<int64_t>(bits % 5);
      parts.push_back({cache.length(slot), cache.length(slot) + count});
      TokenIds ids(texts[slot].begin() + parts.back().begin,
                   texts[slot].begin() + parts.back().end);
      ids.resize(count + (bits / 5 % 4), 63);
      pass.push_back({slot, ids});
    }
    at::Tensor states = runner.extend(cache, pass, kCaptured);
    for (size_t index = 0; index < pass.size(); ++index) {
      const auto& [slot, ids] = pass[index];
      const at::Tensor found = states.narrow(0, 0, parts[index].size());
      const at::Tensor wanted = expected[slot].slice(0, parts[index].begin, parts[index].end);
      EXPECT_LT(largest_difference(found, wanted), kRounding) << what << ", round " << round;
      EXPECT_LT(largest_difference(runner.own_logits(found.select(1, -1)),
                                   runner.own_logits(wanted.select(1, -1))),
                kRounding);
      cache.roll_back(slot, parts[index].end);
      states = states.slice(0, std::ssize(ids));
    }
  }
}

TEST_F(RunnerTest, ACacheChangesNothing) {
  for (const auto& entry : tiny_configs()) {
    const std::string& family = entry.first;
    const Overrides split{"serve.tensor=2",
                          has_experts(family) ? "serve.expert=2" : "serve.tensor=4"};
    for (const Overrides& layout : {Overrides{}, split}) {
      on_replica(family, layout, [&](Runner& runner) {
        expect_cache_to_change_nothing(runner, fmt::format("{} {}", family, layout));
      });
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
