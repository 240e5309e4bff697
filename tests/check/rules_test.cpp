#include <gmock/gmock.h>

#include "check/balance.h"
#include "check/check.h"
#include "check/fit.h"
#include "check/rehearsal_recipe.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Checks : public TinyRuns {
 protected:
  CheckReport check(const std::string& family, const Overrides& overrides, int ranks,
                    std::optional<int64_t> memory = std::nullopt) const {
    Findings findings;
    const Recipe recipe = recipe_of(family, overrides, findings);
    return check_recipe(recipe, ranks, memory, findings);
  }

  /// "severity code key" of each finding.
  static std::vector<std::string> summary(const CheckReport& report) {
    std::vector<std::string> lines;
    for (const auto& [severity, code, origin, message] : report.findings.all()) {
      lines.push_back(fmt::format("{} {} {}", name_of(severity), code, origin.key));
    }
    return lines;
  }

  static int64_t peak_bytes(const CheckReport& report) {
    int64_t largest = 0;
    for (const StageForecast& stage : report.outlook->forecast.stages) {
      largest = std::max(largest, stage.peak.bytes());
    }
    return largest;
  }

  const Overrides large{
      "model.config={hidden_size: 4096, intermediate_size: 16384, head_dim: 512}"};
};

TEST_F(Checks, ASoundRecipeHasNoFinding) {
  EXPECT_THAT(summary(check("mixtral", {"parallel={pipeline: 2, expert: 2}"}, 4)), IsEmpty());
}

TEST_F(Checks, SwitchesForBenchmarksAreWarnings) {
  EXPECT_THAT(summary(check("mixtral", {"moe.force_balance=true", "checkpoint.every=0"}, 1)),
              ElementsAre("warning benchmark-switch moe.force_balance",
                          "warning saving-off checkpoint.every"));
}

TEST_F(Checks, ReplayedDataIsAWarningUnlessEpochsAskForIt) {
  const CheckReport report = check("llama", {"data.pack=false", "train.steps=300"}, 1);
  EXPECT_THAT(summary(report), ElementsAre("warning data-replayed train.steps"));
  EXPECT_EQ(report.outlook->data->passes, 20);
  EXPECT_THAT(summary(check("llama", {"train.epochs=20"}, 1)), IsEmpty());
}

TEST_F(Checks, LargeParametersThatEveryRankKeepsAreAWarning) {
  EXPECT_THAT(summary(check("llama", large, 2)),
              ElementsAre("warning unsharded-parameters parallel.shard"));
  EXPECT_THAT(summary(check("llama", large, 1)), IsEmpty());
  EXPECT_THAT(summary(check("llama", large + Overrides{"parallel.shard=2"}, 2)), IsEmpty());
  EXPECT_THAT(summary(check("llama", large + Overrides{"parallel.tensor=2"}, 2)), IsEmpty());
}

TEST_F(Checks, StagesAreUnbalancedOnlyIfMovingALayerWouldHelp) {
  const auto with_stages = [&](const std::string& stages, int layers) {
    return summary(check("llama",
                         {"parallel.pipeline=2", "parallel.stages=" + stages,
                          fmt::format("model.config.num_hidden_layers={}", layers)},
                         2));
  };
  EXPECT_THAT(with_stages("[0-5, 6-7]", 8),
              ElementsAre("warning unbalanced-stages parallel.stages"));
  EXPECT_THAT(with_stages("[0-8, 9-14]", 15),
              ElementsAre("note unbalanced-stages parallel.stages"));
  EXPECT_THAT(with_stages("[0-1, 2]", 3), IsEmpty());
}

TEST_F(Checks, TheMemoryLimitIsHeldToTheByte) {
  const Overrides layout{"parallel.expert=4", "model.config.intermediate_size=256"};
  const int64_t peak = peak_bytes(check("mixtral", layout, 4));
  EXPECT_THAT(summary(check("mixtral", layout, 4, peak - 1)),
              ElementsAre(HasSubstr("error out-of-memory")));
  EXPECT_THAT(summary(check("mixtral", layout, 4, peak)),
              ElementsAre("note uneven-routing parallel.expert"));
  EXPECT_THAT(summary(check("mixtral", layout, 4, 4 * peak)), IsEmpty());
}

TEST_F(Checks, WhatIsAbsentIsSaidAndWhatIsBrokenIsAnError) {
  const CheckReport absent =
      check("llama", {"data.train=/far/away.txt", "model.from=/far/model"}, 1);
  EXPECT_THAT(summary(absent),
              ElementsAre("note not-checked model.from", "note not-checked data.train"));
  EXPECT_FALSE(absent.outlook->data);
  EXPECT_THAT(
      summary(check("llama", {data_override("data.train", "{\"input_ids\": [1, 64]}\n")}, 1)),
      ElementsAre("error bad-data data.train"));
}

TEST_F(Checks, AnImpossibleLayoutStillHasItsParameters) {
  const CheckReport report = check("llama", {"parallel={pipeline: 2, stages: [0, 2-3]}"}, 2);
  EXPECT_THAT(summary(report), Contains("error stage-gap parallel.stages"));
  EXPECT_FALSE(report.outlook);
  EXPECT_EQ(report.parameters->total, check("llama", {}, 1).parameters->total);
}

TEST_F(Checks, BalancedStagesMakeRoomForAHeavyHead) {
  Findings findings;
  // A layer has 3,552 parameters, and the head four times as many.
  const Recipe recipe =
      recipe_of("llama", {"model.config={num_hidden_layers: 12, vocab_size: 888}"}, findings);
  const auto task = plan_task(recipe, 1, findings);
  EXPECT_THAT(balanced_stages(task->plan().model, 2, 1),
              ElementsAre(LayerRanges{{0, 7}}, LayerRanges{{8, 11}}));
}

TEST_F(Checks, WhatFitListsPassesCheckWithThatPeak) {
  const Overrides common{"data.seq_length=256", "train.global_batch=16", "parallel.pipeline=4",
                         "parallel.stages=[0, 1, 2, 3]"};
  const int64_t memory = peak_bytes(check("mixtral", common, 4)) / 2;
  Findings findings;
  const FitReport report = fit(recipe_of("mixtral", common, findings), {4, memory, 5});
  ASSERT_EQ(report.fits.size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(report.fits, {}, &Fit::step_seconds));
  EXPECT_LT(std::ranges::count(report.fits, Recompute::none,
                               [](const Fit& found) { return found.recipe.train.recompute; }),
            5);
  for (const Fit& found : report.fits) {
    const CheckReport pasted = check("mixtral", common + found.overrides, 4, memory);
    ASSERT_FALSE(pasted.findings.has_errors()) << pasted.findings.describe_errors();
    EXPECT_EQ(pasted.outlook->mesh.layout(), found.layout);
    EXPECT_EQ(peak_bytes(pasted), found.peak_bytes);
  }
}

TEST_F(Checks, FitsShortListIsTheHeadOfItsWholeList) {
  Findings findings;
  const Recipe recipe = recipe_of(
      "llama", large + Overrides{"data.seq_length=2048", "train.global_batch=16"}, findings);
  const FitReport all = fit(recipe, {8, 8'000'000'000, 1000});
  const FitReport few = fit(recipe, {8, 8'000'000'000, 3});
  ASSERT_GT(all.fits.size(), 8);
  EXPECT_LT(std::ssize(all.fits), all.layouts_tried);
  for (size_t place = 0; place < 3; ++place) {
    EXPECT_EQ(few.fits.at(place).step_seconds, all.fits[place].step_seconds);
  }
}

TEST_F(Checks, EachInputIsBlamedAndPassedOverOnItsOwn) {
  EXPECT_THAT(summary(check("llama", {data_override("data.eval", "{")}, 1)),
              ElementsAre("error bad-data data.eval"));
  EXPECT_THAT(summary(check("llama", {"data.eval=/far/away.txt", "train.steps=1000"}, 1)),
              ElementsAre("note not-checked data.eval", "warning data-replayed train.steps"));
  EXPECT_THAT(summary(check("llama", {"checkpoint.resume_from=/far/run"}, 1)),
              ElementsAre("note not-checked checkpoint.resume_from"));
}

TEST_F(Checks, AnUnreadableOrHugeSizeIsOneError) {
  EXPECT_THAT(summary(check("llama", {"parallel.tensor=two"}, 8)),
              ElementsAre("error wrong-type parallel.tensor"));
  for (const char* size : {"train.global_batch=4194304", "train.global_batch=2147483648",
                           "train.micro_batch=9223372036854775807", "data.seq_length=4000000000"}) {
    EXPECT_THAT(summary(check("llama", {size}, 1)), ElementsAre(HasSubstr("error out-of-range")));
  }
  EXPECT_EQ(least_ranks({.parallel = {.tensor = 65536, .context = 65536}}), kMostRanks);
}

TEST(SmallestLayout, KeepsEveryAxisAboveOne) {
  EXPECT_EQ(smallest_like({.data = 32, .tensor = 4, .pipeline = 8, .expert = 64, .shard = 32}, {}),
            (Layout{.data = 2, .tensor = 2, .pipeline = 2, .expert = 2, .shard = 2}));
  EXPECT_EQ(smallest_like({.data = 64, .tensor = 9, .shard = 8}, {}),
            (Layout{.data = 4, .tensor = 3, .shard = 2}));
  // With two shards the experts would not be sharded, as they are in truth.
  EXPECT_EQ(smallest_like({.data = 64, .expert = 8, .shard = 64}, {}),
            (Layout{.data = 4, .expert = 2, .shard = 4}));
}

}  // namespace
}  // namespace lockstep::testing
