#include "optim/rules.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "optim/fixture.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

Recipe with_both_rules() {
  return {.optimizer = {.qk_clip = 100}, .moe = {.bias_update_rate = 0.25}};
}

Table after_rules(const Recipe& recipe, const Layout& layout, const Statistics& statistics) {
  return weights_after(
      layout, [&](const Rank& rank) { apply_rules(recipe, rank.plan, statistics, rank.store); });
}

TEST(Rules, MoveBiasesAndClipHeadsUnderEveryLayout) {
  // Loads that fp32 cannot tell apart.
  constexpr int64_t kMean = int64_t{1} << 33;
  const Statistics statistics{
      {"layers.0.load", at::tensor({kMean - 2, kMean, kMean + 1, kMean + 1})},
      {"layers.1.load", at::zeros({kExperts}, at::kLong)},
      {"layers.0.logits", at::tensor({99.F, 100.F, -5.F, -INFINITY})},
      {"layers.1.logits", at::tensor({1.F, 400.F, 0.F, 1600.F})}};
  Table expected = random_table(0);
  expected[id_of("layers.0.bias")] += at::tensor({0.25F, 0.F, -0.25F, -0.25F}).unsqueeze(1);
  const at::Tensor heads = expected[id_of("layers.1.query")].view({kHeads, 6, -1});
  heads[1].slice(0, 0, 4).div_(2);
  heads[1].slice(0, 4, 6).div_(4);
  heads[3].slice(0, 0, 4).div_(4);
  heads[3].slice(0, 4, 6).div_(16);
  for (const Layout& layout : layouts()) {
    SCOPED_TRACE(to_string(layout));
    expect_near(after_rules(with_both_rules(), layout, statistics), expected, 0);
  }
}

TEST(Rules, DoNothingUnlessTheRecipeAsks) {
  expect_near(after_rules({}, {}, {}), random_table(0), 0);
}

TEST(Rules, RefuseAMissingOrMisshapenStatistic) {
  EXPECT_THAT(error_of([] { after_rules(with_both_rules(), {}, {}); }),
              ::testing::HasSubstr("'layers.0.logits', which this step did not report"));
  const Statistics local_heads{{"layers.0.logits", at::zeros({2})}};
  EXPECT_THAT(error_of([&] { after_rules(with_both_rules(), {}, local_heads); }),
              ::testing::HasSubstr("must be Float [4], but is Float [2]"));
}

}  // namespace
}  // namespace lockstep::testing
