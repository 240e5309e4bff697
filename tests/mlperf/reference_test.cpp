#include <gmock/gmock.h>

#include "mlperf/budget.h"
#include "mlperf/reference_points.h"
#include "mlperf/rulebook.h"
#include "recipe/load.h"
#include "support/corpus.h"
#include "support/reports.h"

namespace lockstep::mlperf {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<ReferencePoint> published_points() {
  return read_reference_points(Rulebook(testing::corpus() / "mlperf", "6.0.0").reference_file());
}

TEST(ReferencePoints, StudentsQuantilesAreThoseOfTheTables) {
  EXPECT_NEAR(student_quantile(0.95, 1), 6.3137515, 1e-7);
  EXPECT_NEAR(student_quantile(0.95, 2), 2.9199856, 1e-7);
  EXPECT_NEAR(student_quantile(0.975, 7), 2.3646243, 1e-7);
  EXPECT_NEAR(student_quantile(0.95, 24), 1.7108821, 1e-7);
  EXPECT_NEAR(student_quantile(0.95, 26), 1.7056179, 1e-7);
}

TEST(ReferencePoints, HaveTheOfficialCheckersFigures) {
  REQUIRE_CORPUS();
  const std::vector<ReferencePoint> expected{{512, 7'223'523.6, 152'854.9, 7'112'400.3},
                                             {1024, 8'490'552.9, 240'258.9, 8'315'888.2},
                                             {2048, 10'296'433.8, 700'959.5, 9'786'846.7},
                                             {4096, 15'379'114.7, 500'653.9, 15'015'146.8}};
  const std::vector<ReferencePoint> points = published_points();
  ASSERT_EQ(points.size(), expected.size());
  for (size_t at = 0; at < points.size(); ++at) {
    EXPECT_NEAR(points[at].mean, expected[at].mean, 0.051);
    EXPECT_NEAR(points[at].deviation, expected[at].deviation, 0.051);
    EXPECT_NEAR(points[at].bound, expected[at].bound, 0.051);
  }
  const std::vector<ReferencePoint> kept = pruned(points);
  EXPECT_EQ(kept.size(), 3);
  EXPECT_NEAR(point_for(kept, 1024)->mean, 8'247'826.96, 0.01);
  EXPECT_NEAR(point_for(kept, 1024)->bound, 8'008'403.69, 0.01);
  EXPECT_EQ(point_for(kept, 64)->batch, 512);
  EXPECT_FALSE(point_for(kept, 4097));
}

TEST(StepBudget, ItsSpansAreThoseOfThePublishedPoints) {
  REQUIRE_CORPUS();
  const std::vector<ReferencePoint> points = published_points();
  ASSERT_EQ(points.size(), kReferenceSpans.size());
  for (size_t at = 0; at < points.size(); ++at) {
    EXPECT_EQ(points[at].batch, kReferenceSpans.at(at).batch);
    EXPECT_EQ(points[at].runs.front(), kReferenceSpans.at(at).fastest);
    EXPECT_EQ(points[at].runs.back(), kReferenceSpans.at(at).slowest);
  }
}

std::vector<std::string> budget_findings(const std::vector<std::string>& overrides) {
  Findings of_recipe;
  const Recipe recipe = parse_recipe(
      "{task: flux, mlperf: {enabled: true}, train: {global_batch: 512}}", overrides, of_recipe);
  Findings findings;
  check_step_budget(recipe, findings);
  return testing::lines_of(findings);
}

TEST(StepBudget, TheStepCapMustClearTheSlowestReferenceRun) {
  EXPECT_THAT(budget_findings({"train.steps=5000"}),
              ElementsAre(AllOf(HasSubstr("5,000 steps (2,560,000 samples) end before any"),
                                HasSubstr("train.steps=14848"))));
  EXPECT_THAT(budget_findings({"train.steps=14847"}), ElementsAre(HasSubstr("before the slowest")));
  EXPECT_THAT(budget_findings({"train.steps=14848"}), IsEmpty());
  EXPECT_THAT(budget_findings({"train.steps=16000"}), IsEmpty());
  EXPECT_THAT(budget_findings({"train.epochs=6"}), ElementsAre(HasSubstr("before any")));
  EXPECT_THAT(budget_findings({"train.steps=5000", "train.global_batch=2304"}),
              ElementsAre(HasSubstr("9,437,184 to 16,252,928")));
  EXPECT_THAT(budget_findings({"train.steps=5000", "mlperf.enabled=false"}), IsEmpty());
}

}  // namespace
}  // namespace lockstep::mlperf
