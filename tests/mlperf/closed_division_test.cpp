#include "mlperf/closed_division.h"

#include <gmock/gmock.h>

#include "recipe/load.h"
#include "support/reports.h"
#include "support/scoped_variable.h"

namespace lockstep::mlperf::closed_division_test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr RunSizes kFullSize{11'891'178'560, 1'099'776, 29'696};

std::vector<std::string> departures(const std::vector<std::string>& overrides,
                                    const RunSizes& sizes = kFullSize) {
  Findings of_recipe;
  const Recipe recipe = parse_recipe(
      "{task: flux, mlperf: {enabled: true}, train: {global_batch: 512}, eval: {every: 512}}",
      overrides, of_recipe);
  Findings findings;
  warn_of_other_settings(recipe, findings);
  warn_of_other_sizes(recipe, sizes, findings);
  return testing::lines_of(findings);
}

TEST(ClosedDivision, EachSettingThatItFixesIsWarnedOfWithTheBenchmarksValue) {
  EXPECT_THAT(departures({}), IsEmpty());
  EXPECT_THAT(departures({"optimizer.lr=1", "model.from=config.json", "eval.target_loss=0.586",
                          "train.global_batch=2304", "eval.every_samples=262144"}),
              IsEmpty());
  const std::vector<std::pair<std::string, std::string>> cases{
      {"optimizer.type=muon", "optimizer.type=adamw"},
      {"optimizer.betas=[0.9, 0.999]", "optimizer.betas=[0.9, 0.95]"},
      {"optimizer.eps=1e-6", "optimizer.eps=1"},
      {"optimizer.weight_decay=0", "optimizer.weight_decay=0.1"},
      {"train.clip_norm=0", "train.clip_norm=1"},
      {"schedule.type=cosine", "schedule.type=constant"},
      {"flux.timesteps=logit_normal", "flux.timesteps=uniform"},
      {"flux.latents=presampled", "flux.latents=resample"},
      {"flux.vae_scale=1", "flux.vae_scale=0.3611"},
      {"flux.vae_shift=0", "flux.vae_shift=0.1159"},
      {"flux.prompt_dropout=0", "flux.prompt_dropout=0.1"},
      {"eval.target_loss=0.6", "eval.target_loss=0.586"},
      {"train.global_batch=1024", "every 524,288 samples"},
      {"eval.every=0", "only at its end"},
      {"model.from=trained", "fresh ones"},
      {"flux.text_tokens=8", "264 tokens a sample in place of 512"}};
  for (const auto& [setting, advice] : cases) {
    EXPECT_THAT(departures({setting}), ElementsAre(AllOf(HasSubstr("warning"), HasSubstr(advice))));
  }
}

TEST(ClosedDivision, KnownSizesMustBeTheBenchmarks) {
  EXPECT_THAT(departures({}, {.parameters = kFullSize.parameters}), IsEmpty());
  EXPECT_THAT(departures({}, {.parameters = 7, .eval_samples = 27'776}),
              ElementsAre(HasSubstr("7 parameters in place of 11,891,178,560; 27,776 validation")));
}

TEST(ClosedDivision, OtherRunsMayBeAnything) {
  EXPECT_THAT(departures({"train.clip_norm=2", "mlperf.enabled=false"}, {7}), IsEmpty());
  EXPECT_THAT(departures({"train.clip_norm=2", "mlperf.division=open"}, {7}), IsEmpty());
  const testing::ScopedVariable division("MLLOG_SUBMISSION_DIVISION", "open");
  EXPECT_THAT(departures({"train.clip_norm=2"}, {7}), IsEmpty());
}

}  // namespace
}  // namespace lockstep::mlperf::closed_division_test
