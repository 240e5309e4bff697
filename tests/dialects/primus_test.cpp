#include <gmock/gmock.h>

#include "dialects/primus/loader.h"
#include "dialects/primus/translate.h"
#include "dialects/read.h"
#include "mlperf/closed_division.h"
#include "support/corpus.h"
#include "support/reports.h"
#include "support/scoped_variable.h"
#include "support/scratch.h"

namespace lockstep::primus {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

using Words = std::vector<std::string>;

Words lines_with(const Findings& findings, Severity severity) {
  Words lines;
  for (const Finding& finding : findings.all()) {
    if (finding.severity == severity) lines.push_back(to_string(finding));
  }
  return lines;
}

/// A checkout with two small presets, an experiment, and a validation split of 96 samples.
class Primus : public ::testing::Test {
 protected:
  Primus() {
    scratch_.write("primus/configs/models/megatron/flux.yaml",
                   "{hidden_size: 64, num_attention_heads: 4, lr: 1, weight_decay: 0.5}");
    scratch_.write("primus/configs/modules/megatron/base.yaml",
                   "{lr: 2, eval_iters: 2, global_batch_size: 8, micro_batch_size: 4,\n"
                   " seed: 5, num_workers: 5, fp8: null, dino_head: 7, moe_topk: 2}");
    scratch_.write("examples/flux/base.yaml", fmt::format(R"(work_group: team
user_name: ${{PRIMUS_TEST_USER:me}}
exp_name: flux
workspace: ./out
modules:
  pre_trainer:
    framework: megatron
    config: base.yaml
    model: flux.yaml
    trainer_class: FluxPretrainTrainer
    overrides:
      data_path: {}
      mlperf_mode: false
)",
                                                          (scratch_ / "data").string()));
    for (const std::string shard : {"data/val/shard_000000.tar", "data/val/shard_000001.tar"}) {
      scratch_.write(shard, "");
      scratch_.write(shard + ".idx", std::string(49 * sizeof(uint64_t), '\0'));
    }
  }

  Recipe read(const Words& overrides, const std::string& name = "base.yaml") {
    findings_ = {};
    return read_recipe(scratch_ / "examples/flux" / name, overrides, findings_);
  }

  /// An experiment that extends the base, with these settings of its own.
  Recipe read_with(const std::string& settings, const Words& overrides = {}) {
    scratch_.write("examples/flux/own.yaml",
                   "extends: base.yaml\nmodules: {pre_trainer: {overrides: {" + settings + "}}}");
    return read(overrides, "own.yaml");
  }

  Words errors() const { return lines_with(findings_, Severity::error); }
  Words warnings() const { return lines_with(findings_, Severity::warning); }
  Words notes() const { return lines_with(findings_, Severity::note); }

  testing::Scratch scratch_;
  Findings findings_;
};

TEST_F(Primus, NativeOverridesBeatBareOnesWhichBeatTheFileTheConfigAndTheModel) {
  const Recipe recipe = read({});
  EXPECT_THAT(errors(), IsEmpty());
  EXPECT_EQ(recipe.task, TaskKind::flux);
  EXPECT_EQ(recipe.output, "out/team/me/flux");
  EXPECT_EQ(to_json(recipe.model.config)["attention_head_dim"], 16);
  EXPECT_EQ(recipe.optimizer.weight_decay, 0.5);
  EXPECT_EQ(recipe.optimizer.lr, 2);
  EXPECT_EQ(read_with("lr: 3").optimizer.lr, 3);
  EXPECT_EQ(read_with("lr: 3", {"lr=4"}).optimizer.lr, 4);
  EXPECT_EQ(read_with("lr: 3", {"modules.pre_trainer.overrides.lr=4"}).optimizer.lr, 4);
  EXPECT_EQ(read_with("lr: 3", {"optimizer.lr=5", "lr=4"}).optimizer.lr, 5);
  EXPECT_EQ(read({"checkpoint.every=100"}).checkpoint.every, 100);
}

TEST_F(Primus, TwoWarmUpsAreRefusedUnlessAnOverrideChooses) {
  read_with("lr_warmup_fraction: 0.1, lr_warmup_iters: 5");
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("lr_warmup_iters")));
  const Recipe chosen =
      read_with("lr_warmup_fraction: 0.1, lr_warmup_iters: 5", {"lr_warmup_iters=6"});
  EXPECT_THAT(errors(), IsEmpty());
  EXPECT_EQ(chosen.schedule.warmup_steps, 6);
}

TEST_F(Primus, LaterFilesBeatEarlierOnesAndNullsReplace) {
  scratch_.write("primus/configs/modules/megatron/parts/a.yaml",
                 "{extends: ../base.yaml, lr: 6, clip_grad: 3, fp8: hybrid}");
  scratch_.write("primus/configs/modules/megatron/parts/b.yaml", "{lr: 7, clip_grad: 4}");
  scratch_.write("primus/configs/modules/megatron/both.yaml",
                 "{extends: [parts/a.yaml, parts/b.yaml], clip_grad: 5, fp8: null}");
  const Recipe recipe = read({"config=both.yaml"});
  EXPECT_THAT(errors(), IsEmpty());
  EXPECT_EQ(recipe.optimizer.lr, 7);
  EXPECT_EQ(recipe.train.clip_norm, 5);
  EXPECT_EQ(recipe.seed, 5);
}

TEST_F(Primus, MissingAndCircularFilesAreRefusedWhereTheyAreNamed) {
  EXPECT_THAT(error_of([&] { read({"model=absent.yaml"}); }), HasSubstr("megatron/absent.yaml"));
  scratch_.write("examples/flux/loop.yaml", "exp_name: a\nextends: [base.yaml, loop.yaml]");
  EXPECT_THAT(error_of([&] { read({}, "loop.yaml"); }), HasSubstr("loop.yaml:2: extends: goes in"));
  std::filesystem::remove_all(scratch_ / "primus");
  EXPECT_THAT(error_of([&] { read({}); }),
              AllOf(HasSubstr("base.yaml:9"), HasSubstr("primus/configs")));
}

TEST_F(Primus, VariablesAreExpandedAndWhatTheyChangeIsTyped) {
  const testing::ScopedVariable thousands("PRIMUS_TEST_STEPS", "16");
  EXPECT_EQ(read_with("train_iters: '${PRIMUS_TEST_STEPS}000'").train.steps, 16000);
  read_with("lr: '${PRIMUS_TEST_UNSET}'");
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("PRIMUS_TEST_UNSET is not set")));
  read_with("lr: '${PRIMUS_TEST_UNSET}'", {"lr=1"});
  EXPECT_THAT(errors(), IsEmpty());
}

TEST_F(Primus, TheLaunchersSeedIsTheOneUsed) {
  const testing::ScopedVariable seed("PRIMUS_SEED", "77");
  EXPECT_EQ(read_with("seed: 42").seed, 77);
  EXPECT_THAT(notes(), Contains(HasSubstr("PRIMUS_SEED is 77")));
  EXPECT_EQ(read_with("seed: 42", {"seed=9"}).seed, 9);
}

TEST_F(Primus, NoOtherPrecisionIsUsedUnlessAnOverrideAsksForIt) {
  read_with("fp8: hybrid");
  EXPECT_THAT(errors(), ElementsAre(AllOf(HasSubstr("own.yaml:2"), HasSubstr("fp8=null"))));
  EXPECT_EQ(read_with("fp8: hybrid", {"fp8=null"}).precision, Precision::bf16);
  EXPECT_THAT(errors(), IsEmpty());
  read_with("fp4: e2m1, fp16: true");
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("fp4=null"), HasSubstr("fp16=false")));
}

TEST_F(Primus, EveryKeyIsHonouredRefusedOrReported) {
  read({});
  EXPECT_THAT(notes(), ElementsAre(HasSubstr("3 keys do not apply here: 3 inherited")));
  read({"list_unused=true"});
  EXPECT_THAT(notes(), Contains(HasSubstr("base.yaml:2: note: dino_head: has no effect")));
  read({"num_workers=3"});
  EXPECT_THAT(notes(), Contains(HasSubstr("command line: note: num_workers: has no effect")));
  read_with("moe_topk: 4");
  EXPECT_THAT(warnings(), Contains(HasSubstr("moe_topk: is not implemented")));
  read_with("global_batch_sise: 4, theta: 500");
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("theta"), HasSubstr("mean 'global_batch_size'")));
  read_with("mystery: 4", {"mystery=null", "fp9=null"});
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("fp9")));
}

TEST_F(Primus, EvalSamplesSurvivesABatchSizeChangeAndOverridesInheritedEvalIters) {
  EXPECT_EQ(read({}).eval.samples, 16);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("reads 16 of 96 samples")));
  EXPECT_EQ(read({"global_batch_size=40"}).eval.samples, 80);
  for (const char* batch :
       {"global_batch_size=8", "global_batch_size=40", "train.global_batch=64"}) {
    EXPECT_EQ(read({"eval_samples=96", "mlperf_mode=true", batch}).eval.samples, 96);
    EXPECT_THAT(errors(), IsEmpty());
  }
}

TEST_F(Primus, APartialEvaluationIsRefusedInMlperfModeNamingEvalSamples) {
  for (const char* budget : {"eval_iters=11", "eval_samples=95"}) {
    read({"mlperf_mode=true", budget});
    EXPECT_THAT(errors(), ElementsAre(HasSubstr("add eval_samples=96")));
  }
}

TEST_F(Primus, FullValidationTakesItsSizeFromTheDataAndNothingIsReadTwice) {
  for (const char* budget : {"full_validation=true", "eval_iters=13"}) {
    EXPECT_EQ(read({"mlperf_mode=true", budget}).eval.samples, std::nullopt);
    EXPECT_THAT(errors(), IsEmpty());
  }
  EXPECT_EQ(read_with("eval_samples: 8", {"full_validation=true"}).eval.samples, std::nullopt);
}

TEST_F(Primus, ABudgetOfZeroBatchesIsRefusedWhereTheRunDependsOnIt) {
  for (const char* need : {"mlperf_mode=true", "skip_train=true", "eval_samples=0"}) {
    read({"eval_iters=0", need});
    EXPECT_THAT(errors(), Not(IsEmpty())) << need;
  }
  EXPECT_THAT(read({"eval_iters=0"}).data.eval.sources, IsEmpty());
  EXPECT_THAT(errors(), IsEmpty());
}

TEST_F(Primus, SkipTrainNeedsNoTrainSplit) {
  const Recipe recipe = read({"skip_train=true"});
  EXPECT_THAT(errors(), IsEmpty());
  EXPECT_THAT(recipe.data.train, IsEmpty());
  EXPECT_EQ(recipe.data.eval.sources.at(0).path, scratch_ / "data/val");
  EXPECT_TRUE(skips_training(recipe));
  EXPECT_TRUE(skips_training(read_with("skip_train: true")));
  EXPECT_FALSE(skips_training(read_with("skip_train: true", {"skip_train=false"})));
  EXPECT_FALSE(skips_training(read({"data.train=null"})));
  read({"skip_train=true", "data.train=other"});
  EXPECT_THAT(errors(), ElementsAre(HasSubstr("add skip_train=false")));
}

TEST_F(Primus, AnUnsetTimestepSourceIsNotTheDataset) {
  EXPECT_EQ(read({}).flux.eval_timesteps, EvalTimesteps::equidistant);
  EXPECT_EQ(read({"eval_timestep_source=dataset"}).flux.eval_timesteps, EvalTimesteps::dataset);
}

TEST_F(Primus, ValNumWorkersIsIndependentOfNumWorkers) {
  const auto losses = [&](const Words& overrides) {
    const Recipe recipe = read(overrides);
    Findings findings;
    compare_with_energon(recipe, overrides, 2, findings);
    return testing::lines_of(findings);
  };
  EXPECT_THAT(losses({}), ElementsAre(HasSubstr("num_workers: with 5 workers")));
  EXPECT_THAT(losses({"val_num_workers=0"}), IsEmpty());
  EXPECT_THAT(losses({"num_workers=0", "val_num_workers=8"}),
              ElementsAre(HasSubstr("val_num_workers: with 8 workers")));
}

Path published_recipe(std::string_view kernels) {
  return testing::corpus() / "primus/examples/megatron/configs/MI355X/diffusion" /
         fmt::format("flux_12b_ddp_energon_schnell_resample_{}_spec_fp8_mlperf.yaml", kernels);
}

TEST(PrimusCorpus, TheRecipesTranslateToTheBenchmark) {
  REQUIRE_CORPUS();
  for (const char* kernels : {"te", "local"}) {
    Findings findings;
    const Recipe recipe =
        read_recipe(published_recipe(kernels), {"fp8=null", "eval_samples=29696"}, findings);
    mlperf::warn_of_other_settings(recipe, findings);
    EXPECT_THAT(lines_with(findings, Severity::error), IsEmpty());
    EXPECT_THAT(lines_with(findings, Severity::warning), IsEmpty());
    EXPECT_LT(findings.all().size(), 8);
    EXPECT_EQ(to_json(recipe.model.config)["num_single_layers"], 38);
    EXPECT_EQ(recipe.flux.timesteps, TimestepSampling::uniform);
    EXPECT_EQ(recipe.flux.latents, LatentMode::resample);
    EXPECT_EQ(recipe.flux.prompt_dropout, 0.1);
    EXPECT_THAT(recipe.optimizer.betas, ElementsAre(0.9, 0.95));
    EXPECT_EQ(recipe.schedule.warmup_steps, 1600);
    EXPECT_EQ(recipe.eval.every * recipe.train.global_batch, 262144);
    EXPECT_EQ(recipe.eval.target_loss, 0.586);
    EXPECT_EQ(recipe.mlperf.warmup_steps, 2);
    EXPECT_EQ(recipe.checkpoint.every, 0);
  }
}

TEST(PrimusCorpus, WorkerCountsThatCoverAreListedForTheDataParallelWidth) {
  REQUIRE_CORPUS();
  const auto losses = [](const Words& overrides, int ranks) {
    Findings of_recipe;
    Findings findings;
    compare_with_energon(read_recipe(published_recipe("local"), overrides, of_recipe), overrides,
                         ranks, findings);
    return testing::lines_of(findings);
  };
  EXPECT_THAT(losses({"tensor_model_parallel_size=2", "pipeline_model_parallel_size=2"}, 32),
              ElementsAre(AllOf(HasSubstr("27,776 of 29,696"), HasSubstr(": 0, 1, 2, 29, 58."))));
  EXPECT_THAT(losses({}, 1), IsEmpty());
}

}  // namespace
}  // namespace lockstep::primus
