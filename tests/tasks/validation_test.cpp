#include <gmock/gmock.h>

#include "engine/scored_weights.h"
#include "support/flux_runs.h"

namespace lockstep::validation_test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

class Validation : public testing::FluxRuns {
 protected:
  /// What each rank reports.
  std::vector<EvalReport> evaluate_on_all_ranks() const {
    std::vector<EvalReport> reports(task->plan().mesh.size(Axis::world));
    on_all_ranks([&](World& world, Console& /*console*/) {
      reports[world.rank()] = evaluate_initial_weights(*task, recipe, world);
    });
    return reports;
  }
};

TEST_F(Validation, NoNumberOfRanksOrBatchSizeLosesASampleAndAllRanksReportOneLoss) {
  prepare({});
  const double expected = evaluate_on_all_ranks().front().loss;
  for (const auto& [ranks, batch] : {std::pair(1, 7), {2, 5}, {5, 2}, {3, 32}}) {
    prepare({fmt::format("train={{micro_batch: {}, global_batch: {}}}", batch, ranks * batch)},
            ranks);
    const std::vector<EvalReport> reports = evaluate_on_all_ranks();
    for (const EvalReport& report : reports) {
      EXPECT_EQ(report.counts.samples, 24);
      EXPECT_THAT(report.metrics["eval_timestep_counts"].get<std::vector<int>>(), Each(3));
      EXPECT_EQ(report.loss, reports.front().loss);
      EXPECT_NEAR(report.loss, expected, 1e-12);  // A sum in fp32 would differ by 1e-7.
    }
  }
}

TEST_F(Validation, EvalSamplesSurvivesABatchSizeChangeAndCannotExceedTheSplit) {
  for (const char* batch : {"train.micro_batch=1", "train.micro_batch=6"}) {
    prepare({"eval.samples=13", batch}, 2);
    EXPECT_EQ(evaluate_on_all_ranks().front().counts.samples, 13);
  }
  EXPECT_THAT(error_of([&] { prepare({"eval.samples=25"}); }), HasSubstr("eval.samples=24"));
}

TEST_F(Validation, AShortOrADoubledReadFails) {
  prepare({"train.micro_batch=6", "eval.samples=12"});
  const auto error = [&] { return error_of([&] { evaluate_on_all_ranks(); }); };
  task->before_batch = [](BatchRequest& request) { request.row_limit -= 1; };
  EXPECT_THAT(error(), HasSubstr("scored 11 of its 12 samples"));
  task->before_batch = [](BatchRequest& request) { request.rows = {0, 12}; };
  EXPECT_THAT(error(), HasSubstr("scored 24 of its 12 samples"));
  task->before_count = task->before_batch;
  EXPECT_THAT(error(), HasSubstr("read 24 of its 12 rows"));
}

TEST_F(Validation, EverySamplesEvaluatesInEachStepThatPassesAMultiple) {
  prepare({"eval.every_samples=20", "train.steps=8"});
  train();
  EXPECT_THAT(logged("step", "eval_loss"), ElementsAre(2, 4, 5, 7, 8));
}

TEST_F(Validation, AllRanksStopAtTheTargetAndStayStoppedUntilItIsLowered) {
  const auto train_to = [&](const std::string& target) {
    prepare({"eval.every=2", "train.steps=6", "eval.target_loss=" + target}, 3);
    train();
  };
  train_to("100");
  const std::string weights = exported();
  train_to("100");
  EXPECT_THAT(logged("step", "loss"), ElementsAre(1, 2));
  EXPECT_THAT(logged("step", "eval_loss"), ElementsAre(2));
  EXPECT_TRUE(exists(checkpoints_folder(recipe) / "step-2"));
  EXPECT_EQ(exported(), weights);
  EXPECT_EQ(summary()["reached_target"], true);
  EXPECT_EQ(summary()["steps"], (Json{{"configured", 6}, {"observed", 2}}));
  train_to("0");
  EXPECT_THAT(logged("step", "eval_loss"), ElementsAre(2, 4, 6));
  EXPECT_EQ(summary()["reached_target"], false);
}

TEST_F(Validation, AStoppedRunNeedsNoOptimizerStateAndRefusesOtherMathematics) {
  Settings settings{"eval={every: 1, target_loss: 100}", "checkpoint.save_optimizer=false"};
  prepare(settings);
  train();
  train();
  settings.emplace_back("optimizer.lr=0.5");
  prepare(settings);
  EXPECT_THAT(error_of([&] { train(); }), HasSubstr("[resume-differs]"));
}

TEST_F(Validation, ACheckpointScoresBitForBitAsItDidInTheRunWithNoTrainingSplit) {
  prepare({});
  train();
  remove_all(scratch / "data/train");
  recipe.data = {.train = {{scratch / "data"}}};
  recipe = recipe_for_evaluation(recipe, 1, findings);
  task = std::make_unique<testing::TamperedTask>(
      prepare_task(recipe, 1, Purpose::evaluation, findings));
  const EvalReport report = evaluate_on_all_ranks().front();
  EXPECT_EQ(report.step, 4);
  EXPECT_THAT(logged("eval_loss", "eval_loss"), ElementsAre(report.loss));
}

}  // namespace
}  // namespace lockstep::validation_test
