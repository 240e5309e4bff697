#include "engine/trainer.h"

#include <gmock/gmock.h>

#include "comm/threads.h"
#include "engine/resume.h"
#include "engine/run_record.h"
#include "recipe/resolved.h"
#include "support/reports.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Training : public TinyRuns {
 protected:
  static std::vector<int64_t> rows_of_steps(const Capture& capture) {
    std::vector<int64_t> rows;
    rows.reserve(capture.steps.size());
    for (const StepReport& step : capture.steps) rows.push_back(step.counts.rows);
    return rows;
  }

  std::vector<std::string> findings_of(const std::string& family, const Overrides& overrides,
                                       int ranks = 1) const {
    Findings findings;
    plan_task(recipe_of(family, overrides, findings), ranks, findings);
    return lines_of(findings);
  }
};

TEST_F(Training, EpochsSeeEachSampleExactlyThatOften) {
  const Overrides common{data_override("data.train", sample_lines(7)), "data.pack=false",
                         "train.epochs=2"};
  const Capture capture = prepare("mixtral", common, 2).capture();
  EXPECT_THAT(rows_of_steps(capture), ElementsAre(4, 4, 4, 2));
  EXPECT_EQ(capture.steps.back().progress.samples, 14);
  EXPECT_TRUE(matches_one_rank("mixtral", common + Overrides{"moe.balance_loss=0.1"}, {}, 4));
}

TEST_F(Training, TheBatchRampsUpUnderAnyLayout) {
  const Overrides common{"train.global_batch=6",
                         "train.batch_ramp={start: 2, increment: 2, samples: 8}"};
  EXPECT_THAT(rows_of_steps(prepare("llama", common, 1).capture()), ElementsAre(2, 2, 4, 6, 6));
  EXPECT_TRUE(matches_one_rank("llama", common, {"parallel={pipeline: 2, chunks: 2}"}, 4));
}

TEST_F(Training, CountersPassThirtyTwoBits) {
  constexpr int64_t kNearly = (int64_t{1} << 32) - 3;
  const TinyRun run =
      prepare("llama", {"data.pack=false", "model.config.attention_dropout=0.1"}, 1);
  run_on_threads(1, [&](World& world) {
    Trainer trainer(*run.task, run.recipe, world);
    trainer.start();
    const CheckpointContext context{run.task->plan(), trainer.groups(), run.task->model_files(),
                                    to_json(run.recipe)};
    CheckpointWriter writer(scratch.path(), {}, context);
    writer.save({.step = 1, .rows = kNearly, .samples = kNearly, .tokens = kNearly},
                trainer.state());
    writer.finish();
    trainer.resume(Checkpoint(scratch / "step-1"));
    trainer.train_to(3, {});
    EXPECT_EQ(trainer.progress().rows, kNearly + 8);
    EXPECT_EQ(trainer.progress().samples, kNearly + 8);
    EXPECT_GE(trainer.progress().tokens, kNearly + 24);
  });
}

TEST_F(Training, ANonFiniteLossStopsTheRun) {
  EXPECT_THAT(error_of([&] { prepare("llama", {"optimizer.lr=1e30"}, 2).capture(); }),
              HasSubstr("stopped before the update"));
}

TEST_F(Training, AllProblemsAreShownAtOnce) {
  const Overrides wrong{"optimizer.lrr=1", "parallel.tensor=3", "train.global_batch=5",
                        "parallel.shard=4"};
  EXPECT_THAT(
      error_of([&] { prepare("llama", wrong, 6); }),
      AllOf(HasSubstr("did you mean"), HasSubstr("8 query heads"), HasSubstr("global batch of 5"),
            HasSubstr("cannot shard over 4 of 2"), HasSubstr("rows of 16 tokens")));
}

TEST_F(Training, ASettingWithoutEffectIsReported) {
  for (const char* key :
       {"moe.balance_loss", "moe.bias_update_rate", "mtp.loss_weight", "optimizer.qk_clip"}) {
    EXPECT_THAT(findings_of("qwen3", {fmt::format("{}=0.5", key)}),
                Contains(AllOf(HasSubstr(key), HasSubstr("[no-effect]"))));
  }
  EXPECT_THAT(findings_of("deepseek_v3", {"train.recompute=full", "train.recompute_layers=3-5"}),
              ElementsAre(AllOf(HasSubstr("warning"), HasSubstr("layer 5 does not exist"))));
}

TEST_F(Training, StageListsMustHoldEachLayerOnceAndInOrder) {
  const auto findings_for = [&](const char* stages) {
    return findings_of("llama", {"parallel.pipeline=2", fmt::format("parallel.stages={}", stages)},
                       2);
  };
  EXPECT_THAT(findings_for("[0, 1-3]"), ElementsAre());
  EXPECT_THAT(findings_for("[0, 2-3]"), ElementsAre(HasSubstr("layer 1: on no stage")));
  EXPECT_THAT(findings_for("[0-2, 1-3]"), ElementsAre(HasSubstr("layers 1-2: on several stages")));
  EXPECT_THAT(findings_for("[0-1, 2-4]"), ElementsAre(HasSubstr("layer 4: not in the model")));
  EXPECT_THAT(findings_for("[2-3, 0-1]"), ElementsAre(HasSubstr("[stage-order]")));
  EXPECT_THAT(findings_for("[0-3]"), ElementsAre(HasSubstr("[stage-count]")));
}

TEST_F(Training, AKeyThatIsNewerThanTheCheckpointHadItsDefault) {
  const TinyRun run = prepare("llama", {}, 1);
  Json record = record_of_run(run.recipe, *run.task);
  record.erase("lora");
  record["train"].erase("clip_norm");
  run_on_threads(1, [&](World& world) {
    const Trainer trainer(*run.task, run.recipe, world);
    CheckpointWriter(scratch / "saved", {},
                     {run.task->plan(), trainer.groups(), run.task->model_files(), record})
        .save(trainer.progress(), trainer.state());
  });
  const Checkpoint checkpoint(*newest_checkpoint_path(scratch / "saved"));
  Findings findings;
  check_resumed_run(run.recipe, *run.task, checkpoint, findings);
  EXPECT_EQ(findings.all().size(), 0);
  Recipe changed = run.recipe;
  changed.train.clip_norm = 2;
  check_resumed_run(changed, *run.task, checkpoint, findings);
  EXPECT_EQ(findings.all().size(), 1);
}

}  // namespace
}  // namespace lockstep::testing
