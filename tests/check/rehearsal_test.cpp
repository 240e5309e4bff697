#include "check/rehearsal.h"

#include <gmock/gmock.h>

#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;

class Rehearsals : public TinyRuns {
 protected:
  RehearsalReport rehearse(const std::string& family, const Overrides& overrides, int ranks) const {
    const TinyRun run = prepare(family, overrides, ranks);
    RehearsalReport report =
        Rehearsal(*run.task, run.recipe, Scale::small).run([](std::string_view) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
    return report;
  }
};

// One expert a token has a normalised weight of 1, so the router's gradient is only rounding.
TEST_F(Rehearsals, MuonOnAGradientOfNoiseIsNoFailure) {
  const RehearsalReport report = rehearse(
      "mixtral", {"model.config.num_experts_per_tok=1", "optimizer.type=muon", "parallel.tensor=2"},
      2);
  EXPECT_THAT(report.replacements.all(),
              Contains(Field(&Replacement::what, HasSubstr("mlp.router.weight"))));
}

TEST_F(Rehearsals, SharedHeadsAndUnevenSplitsStaySo) {
  EXPECT_EQ(rehearse("llama", {"parallel.tensor=4"}, 4).layout.tensor, 4);
  const RehearsalReport uneven = rehearse(
      "llama", {"parallel.tensor=4", "model.config={num_key_value_heads: 4, vocab_size: 1002}"}, 4);
  EXPECT_EQ(uneven.layout.tensor, 2);
  EXPECT_THAT(uneven.replacements.all(), Contains(Replacement{"vocabulary", "1002", "65"}));
}

}  // namespace
}  // namespace lockstep::testing
