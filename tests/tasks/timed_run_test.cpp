#include <gmock/gmock.h>

#include <atomic>
#include <cmath>

#include "data/flux/folders.h"
#include "mlperf/mllog.h"
#include "support/flux_runs.h"
#include "support/scoped_variable.h"

namespace lockstep::timed_run_test {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class TimedRuns : public testing::FluxRuns {
 protected:
  void plan_timed(Settings settings, int ranks = 1) {
    const std::string disclosed = fmt::format(
        "mlperf={{enabled: true, log: '{}', org: o, division: closed, platform: p, "
        "config_filename: c, clear_caches: false, linear_precision: fp32, "
        "attention_precision: fp32, communication_precision: fp32}}",
        log_file.string());
    settings.insert(settings.begin(), {disclosed, "checkpoint.every=0"});
    plan(settings, ranks);
    check_timed_training(recipe, findings);
    timed.disclosures =
        read_disclosures(recipe, task->plan().mesh.layout(), Severity::error, findings);
  }

  void run() {
    std::mutex mutex;
    bool is_open = false;
    timed.open_data = [&](Console& /*console*/) {
      const std::lock_guard lock(mutex);
      EXPECT_NE(log().find_last("run_start"), nullptr);
      if (!std::exchange(is_open, true)) prepare_data(recipe, *task, Purpose::training, findings);
    };
    on_all_ranks(
        [&](World& world, Console& silent) { run_timed(*task, recipe, timed, world, silent); });
  }

  mlperf::Log log() const { return mlperf::read_log(log_file); }

  Json only_value(std::string_view key) const {
    const mlperf::Log written = log();
    EXPECT_EQ(written.find_all(key).size(), 1) << key;
    return written.find_all(key).at(0)->value;
  }

  /// From `run_start` on, with each record's count of samples and status.
  std::vector<std::string> events() const {
    std::vector<std::string> events;
    for (const mlperf::Record& record : log().records) {
      if (record.key != "run_start" && !record.metadata.contains("samples_count")) continue;
      events.push_back(fmt::format("{} {}{}", record.key, record.metadata.value("samples_count", 0),
                                   record.metadata.value("status", "")));
    }
    EXPECT_EQ(log().records.back().key, "run_stop");
    return events;
  }

  std::vector<std::string> codes() const {
    std::vector<std::string> codes;
    for (const Finding& finding : findings.all()) codes.push_back(finding.code);
    return codes;
  }

  Path log_file = scratch / "result.txt";
  TimedRun timed{.cache_control = scratch / "absent"};
};

TEST_F(TimedRuns, OneRankLogsEachKeyOnceWithItsTrueValue) {
  plan_timed({"parallel.tensor=2", "seed=7", "eval.every=3", "schedule.warmup_ratio=0.5"}, 4);
  run();
  const Json expected = Json::parse(R"({
      "submission_benchmark": "flux1", "submission_org": "o", "submission_division": "closed",
      "submission_platform": "p", "config_filename": "c", "cache_clear": false, "seed": 7,
      "train_samples": 20, "eval_samples": 24, "evaluation_frequency": 36,
      "global_batch_size": 12, "micro_batch_size": 2, "gradient_accumulation_steps": 3,
      "tensor_parallelism": 2, "pipeline_parallelism": 1, "context_parallelism": 1,
      "expert_parallelism": 1, "lowest_numerical_precision_in_linear": "fp32",
      "lowest_numerical_precision_in_attn": "fp32", "lowest_numerical_precision_in_comm": "fp32",
      "opt_name": "adamw", "opt_base_learning_rate": 0.01, "opt_learning_rate_warmup_steps": 2,
      "opt_adamw_beta_1": 0.9, "opt_adamw_beta_2": 0.95, "opt_adamw_epsilon": 1e-8,
      "opt_adamw_weight_decay": 0.1, "opt_gradient_clip_norm": 1.0,
      "init_start": null, "init_stop": null, "run_start": null, "run_stop": null})");
  for (const auto& [key, value] : expected.items()) EXPECT_EQ(only_value(key), value) << key;
  EXPECT_EQ(log().find_last("eval_accuracy")->value, logged("eval_loss", "eval_loss").back());
}

TEST_F(TimedRuns, ABlockReopensAfterEachEvaluationButTheLastAndASpentBudgetAborts) {
  plan_timed({"train.epochs=2", "eval={every: 3, target_loss: 0.01}"}, 2);
  run();
  EXPECT_THAT(events(), ElementsAre("run_start 0", "block_start 0", "block_stop 36",
                                    "eval_start 36", "eval_accuracy 36", "eval_stop 36",
                                    "block_start 36", "block_stop 40", "eval_start 40",
                                    "eval_accuracy 40", "eval_stop 40", "run_stop 40aborted"));
}

TEST_F(TimedRuns, ABlockReopensAfterALossThatIsNotANumber) {
  const Path shard = flux_data::shard_path(scratch / "data/val", 0);
  std::string bytes = read_file(shard);
  bytes.replace(bytes.find('\n', bytes.find("(2, 4, 4)")) + 1, 2, "\xc0\x7f");
  write_atomically(shard, bytes);
  plan_timed({"eval={every: 2, target_loss: 100}"});
  run();
  EXPECT_TRUE(std::isnan(log().find_last("eval_accuracy")->value.get<double>()));
  EXPECT_THAT(events(), ::testing::IsSupersetOf({"block_start 24", "run_stop 48aborted"}));
}

TEST_F(TimedRuns, NoRecordOrEvaluationFollowsTheOneRunStop) {
  plan_timed({"eval={every: 1, target_loss: 100}", "checkpoint.every=5"}, 3);
  run();
  EXPECT_THAT(events(),
              ElementsAre("run_start 0", "block_start 0", "block_stop 12", "eval_start 12",
                          "eval_accuracy 12", "eval_stop 12", "run_stop 12success"));
  EXPECT_THAT(logged("step", "eval_loss"), ElementsAre(1));
}

TEST_F(TimedRuns, AnErrorOnAnotherRankIsNotSilencedAndAbortsTheRun) {
  plan_timed({}, 2);
  task->before_batch = [](BatchRequest& request) {
    if (request.rows.begin == 14) throw Error("the disk is gone");
  };
  EXPECT_THAT(error_of([&] { run(); }), HasSubstr("the disk is gone"));
  EXPECT_EQ(log().records.back().metadata["status"], "aborted");
  EXPECT_EQ(log().find_all("run_stop").size(), 1);
}

TEST_F(TimedRuns, WarmUpComesBeforeTheClockAndTheDataAfterIt) {
  plan_timed({"mlperf.warmup_steps=2", "train.steps=1"}, 2);
  std::atomic<int> synthetic = 0;
  task->before_batch = [&](BatchRequest& request) {
    synthetic += request.is_shape_only ? 1 : 0;
    EXPECT_EQ(log().find_last("run_start") == nullptr, request.is_shape_only);
  };
  run();
  EXPECT_EQ(synthetic, 2 * 6);
}

TEST_F(TimedRuns, WarmUpLeavesNoTraceAtAnyAccumulationCount) {
  for (const char* batch : {"train.micro_batch=6", "train.micro_batch=2"}) {
    prepare({batch, "parallel.shard=2", "checkpoint.every=0"}, 2);
    train();
    const std::string weights = exported();
    const std::vector<Json> norms = logged("grad_norm", "loss");
    plan_timed({batch, "parallel.shard=2", "mlperf.warmup_steps=2"}, 2);
    run();
    EXPECT_EQ(exported(), weights);
    EXPECT_EQ(logged("grad_norm", "loss"), norms);
  }
}

TEST_F(TimedRuns, CacheClearIsTrueOnlyIfTheCacheWasDroppedAndAnEarlierLogIsKept) {
  plan_timed({"mlperf.clear_caches=true", "train.steps=1"});
  run();
  EXPECT_EQ(only_value("cache_clear"), false);
  const std::string earlier = read_file(log_file);
  timed.cache_control = scratch.write("control", "");
  run();
  EXPECT_EQ(only_value("cache_clear"), true);
  EXPECT_EQ(read_file(timed.cache_control), "3");
  EXPECT_EQ(read_file(scratch / "result.txt.1"), earlier);
}

TEST_F(TimedRuns, APartialOrMissingEvaluationIsRefusedBeforeTheClock) {
  const auto foreseen = [&](const Settings& settings) {
    plan_timed(settings);
    foresee_timed_run(recipe, findings);
    return findings.has_errors() ? findings.describe_errors() : "";
  };
  const std::string root = scratch / "data";
  EXPECT_THAT(foreseen({"eval.samples=16"}), HasSubstr("eval_samples=24"));
  EXPECT_THAT(foreseen({"eval.samples=16", "data.eval=" + root}), HasSubstr("16 of 24 samples"));
  EXPECT_THAT(foreseen({"eval.samples=16", "data.eval=elsewhere"}), HasSubstr("16 of 29,696"));
  EXPECT_THAT(foreseen({"data.eval=null"}), HasSubstr("name the validation split"));
  EXPECT_EQ(foreseen({"data.eval=null", "data.train=" + root}), "");
  EXPECT_EQ(foreseen({"eval.samples=24"}), "");
}

TEST_F(TimedRuns, APartialEvaluationOfShardsWithoutIndexesIsRefusedOnceTheyAreOpen) {
  const testing::ScopedVariable cache("LOCKSTEP_CACHE", scratch / "cache");
  remove(index_of_shard(flux_data::shard_path(scratch / "data/val", 0)));
  plan_timed({"eval.samples=16"});
  foresee_timed_run(recipe, findings);
  ASSERT_FALSE(findings.has_errors());
  EXPECT_THAT(error_of([&] { run(); }), HasSubstr("eval_samples=24"));
  EXPECT_THAT(events(), ElementsAre("run_start 0", "run_stop 0aborted"));
}

TEST_F(TimedRuns, SavesOnTheClockAndSplitsOfOtherSizesArePointedOut) {
  plan_timed({"checkpoint.every=2"});
  foresee_timed_run(recipe, findings);
  EXPECT_THAT(codes(), ::testing::Contains("saves-on-the-clock"));
  prepare_data(recipe, *task, Purpose::training, findings);
  EXPECT_THAT(findings.all().back().message,
              HasSubstr("20 training samples in place of 1,099,776; 24 validation samples"));
}

TEST_F(TimedRuns, AnyTimestepSourceButDatasetIsRefusedBeforeDataIsOpened) {
  for (const char* source : {"flux.eval_timesteps=null", "flux.eval_timesteps=equidistant"}) {
    plan_timed({source});
    EXPECT_THAT(codes(), ElementsAre("mlperf-timesteps"));
    EXPECT_THAT(error_of([&] { prepare({source, "mlperf.enabled=true"}); }),
                HasSubstr("eval_timesteps=dataset"));
    EXPECT_EQ(task->rows(Purpose::evaluation), 0);
  }
}

TEST_F(TimedRuns, ATimedRunDoesNotResume) {
  prepare({"train.steps=1"});
  train();
  plan_timed({});
  EXPECT_THAT(codes(), ElementsAre("mlperf-resume"));
}

TEST_F(TimedRuns, APrecisionThatContradictsTheRunIsRefused) {
  for (const char* claim : {"mlperf.linear_precision=fp8", "mlperf.attention_precision=bf16",
                            "mlperf.communication_precision=bfloat16"}) {
    plan_timed({claim});
    EXPECT_THAT(codes(), ElementsAre("false-disclosure")) << claim;
  }
  Settings bf16{"precision=bf16",
                "mlperf={linear_precision: bfloat16, attention_precision: bfloat16}"};
  plan_timed(bf16, 2);
  EXPECT_THAT(codes(), IsEmpty());
  bf16.emplace_back("parallel.shard=2");
  plan_timed(bf16, 2);
  EXPECT_THAT(findings.describe_errors(), HasSubstr("communication_precision: is fp32"));
}

TEST_F(TimedRuns, APrecisionOutsideTheVocabularyIsLoggedAsGivenWithAWarning) {
  plan_timed({"mlperf.linear_precision=mxfp6", "train.steps=1"});
  EXPECT_THAT(codes(), ElementsAre("unknown-precision"));
  run();
  EXPECT_EQ(only_value("lowest_numerical_precision_in_linear"), "mxfp6");
}

}  // namespace
}  // namespace lockstep::timed_run_test
