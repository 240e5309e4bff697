#include <gmock/gmock.h>

#include "dialects/read.h"
#include "optim/muon_plan.h"
#include "support/corpus.h"
#include "tasks/registry.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

int64_t trained_elements(const Plan& plan, const std::function<bool(ParamId)>& is_counted) {
  int64_t total = 0;
  for (ParamId id = 0; id < std::ssize(plan.model.params); ++id) {
    if (plan.param(id).kind == ParamKind::trained && is_counted(id))
      total += plan.param(id).elements();
  }
  return total;
}

// The figures were worked out from the shapes in MindFormers' source.
void expect_the_trillion_parameter_plan(const Path& file) {
  Findings findings;
  const Recipe recipe = read_recipe(file, {}, findings);
  const std::unique_ptr<Task> task = plan_task(recipe, 1024, findings);
  ASSERT_FALSE(findings.has_errors()) << findings.describe_errors();
  const Plan& plan = task->plan();

  EXPECT_EQ(plan.mesh.layout(),
            (Layout{.data = 32, .tensor = 4, .pipeline = 8, .expert = 64, .shard = 32}));
  EXPECT_EQ(plan.model.trained_elements(), 1'065'078'750'484);
  const auto takes_muon = [&](ParamId id) {
    return is_for_muon(plan.param(id), recipe.optimizer.muon);
  };
  EXPECT_EQ(trained_elements(plan, takes_muon), 1'063'198'654'464);

  std::vector<int64_t> parameters(8);
  std::vector<int> recomputed(8);
  for (int stage = 0; stage < 8; ++stage) {
    parameters[stage] = trained_elements(
        plan, [&](ParamId id) { return std::ranges::count(plan.param_stages[id], stage) > 0; });
  }
  for (const UnitPlacement& unit : plan.placements)
    recomputed[unit.stage] += unit.is_recomputed ? 1 : 0;
  EXPECT_THAT(parameters,
              ElementsAre(120'966'594'938, 120'027'070'842, 137'173'795'248, 137'173'795'248,
                          137'173'795'248, 137'173'795'248, 154'320'519'654, 122'008'908'154));
  EXPECT_THAT(recomputed, ElementsAre(5, 5, 6, 6, 5, 5, 5, 2));
}

TEST(TrillionParameters, TheMindFormersRecipeIsPlannedUnchanged) {
  REQUIRE_CORPUS();
  expect_the_trillion_parameter_plan(corpus() / "mindformers/deepseek_v4_1024.yaml");
}

TEST(TrillionParameters, TheNativeRecipeHasTheSameFigures) {
  expect_the_trillion_parameter_plan("recipes/deepseek-v4-1t.yaml");
}

}  // namespace
}  // namespace lockstep::testing
