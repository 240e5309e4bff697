#include "check/forecast.h"

#include <gmock/gmock.h>

#include "check/excerpt.h"
#include "check/timing.h"
#include "comm/threads.h"
#include "models/families/family.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

class Forecasts : public TinyRuns {
 protected:
  /// Rows are full, as the forecast assumes.
  TinyRun prepare_wide(const std::string& family, const Overrides& overrides, int ranks) {
    std::string lines;
    for (int number = 0; number < 8; ++number) lines += sample_line(number, 64, 64);
    const Overrides wide{data_override("data.train", lines), "data.seq_length=64", "train.steps=2",
                         "model.config.hidden_size=64", "train.global_batch=12"};
    return prepare(family, wide + overrides, ranks);
  }

  static Forecast forecast_of(const TinyRun& run) {
    const std::vector<Program> programs = programs_of(run.task->plan(), run.recipe);
    Forecast forecast = forecast_step(*run.task, run.recipe, programs);
    add_worst_case(forecast, *run.task, run.recipe, programs);
    return forecast;
  }

  struct Measured {
    int64_t state_bytes = 0;
    int64_t peak_bytes = 0;
  };

  /// Of the largest rank of each stage, in the second step.
  static std::vector<Measured> measure(const TinyRun& run) {
    const Mesh& mesh = run.task->plan().mesh;
    std::vector<Measured> stages(mesh.size(Axis::pipeline));
    std::mutex mutex;
    run_on_threads(mesh.size(Axis::world), [&](World& world) {
      Trainer trainer(*run.task, run.recipe, world);
      trainer.start();
      trainer.train_to(2, {});
      const std::lock_guard lock(mutex);
      Measured& stage = stages[trainer.groups().stage()];
      stage.state_bytes = std::max(stage.state_bytes, trainer.memory().live_bytes());
      stage.peak_bytes = std::max(stage.peak_bytes, trainer.memory().peak_bytes());
    });
    return stages;
  }

  static void expect_as_measured(const TinyRun& run) {
    const Forecast forecast = forecast_of(run);
    for (size_t index = 0; const Measured& measured : measure(run)) {
      const StageForecast& stage = forecast.stages[index++];
      EXPECT_EQ(stage.state_bytes, measured.state_bytes);
      EXPECT_NEAR(stage.peak.bytes(), measured.peak_bytes, 0.03 * measured.peak_bytes)
          << stage.peak.action;
      for (const int64_t part : stage.peak.parts()) EXPECT_GE(part, 0);
    }
  }
};

TEST_F(Forecasts, EveryFamilysMemoryIsAsMeasured) {
  for (const Family& family : families()) {
    for (const char* variant : {"train.recompute=none", "precision=bf16"}) {
      SCOPED_TRACE(fmt::format("{} {}", family.model_type, variant));
      expect_as_measured(prepare_wide(std::string(family.model_type), {variant}, 1));
    }
  }
}

TEST_F(Forecasts, EveryAxisAndRecomputeIsAsMeasuredOnEachStage) {
  const Overrides common{"moe={force_balance: true, balance_loss: 0.01}",
                         "model.config.num_hash_layers=0"};
  for (const Overrides& layout : std::vector<Overrides>{
           {"parallel={shard: 4}", "optimizer.type=muon", "train.recompute=full"},
           {"parallel={tensor: 2, shard: 2, accumulation: whole}", "model.config.vocab_size=101"},
           {"parallel={pipeline: 2, chunks: 2, expert: 2, overlap_b_f: true}"},
           {"parallel={pipeline: 4, schedule: gpipe}", "train.recompute=selective"},
           {"parallel={context: 2, expert: 4}", "precision=bf16"}}) {
    SCOPED_TRACE(layout.front());
    expect_as_measured(prepare_wide("deepseek_v4_mla", common + layout, 4));
  }
}

TEST_F(Forecasts, ATiedEmbeddingIsGatheredOnceAStepAndScatteredOnceAMicroBatch) {
  for (const std::string accumulation : {"sharded", "whole"}) {
    SCOPED_TRACE(accumulation);
    const TinyRun run = prepare_wide("llama",
                                     {"model.config.tie_word_embeddings=true", "parallel.shard=2",
                                      "parallel.accumulation=" + accumulation},
                                     2);
    expect_as_measured(run);
    const Forecast forecast = forecast_of(run);
    std::map<Operation::Kind, int> calls;
    for (const auto& call : forecast.first_ranks.front().recording.calls) {
      if (call->label == "embedding.weight") ++calls[call->kind];
    }
    EXPECT_EQ(calls[Operation::Kind::all_gather], 1);
    EXPECT_EQ(calls[Operation::Kind::reduce_scatter], accumulation == "whole" ? 1 : 6);
  }
}

TEST_F(Forecasts, TheWorstCaseIsWhatOneOverloadedRankTakes) {
  // Every layer routes by the token's id, and id 0 leads to the first rank's experts.
  const Json row{{"input_ids", std::vector<int>(64, 0)}};
  const TinyRun run = prepare_wide(
      "deepseek_v4_mla",
      {data_override("data.train", row.dump() + "\n"), "parallel.expert=4",
       "model.config={num_hash_layers: 4, num_nextn_predict_layers: 0, moe_intermediate_size: 64}"},
      4);
  const StageForecast stage = forecast_of(run).stages.front();
  const int64_t measured = measure(run).front().peak_bytes;
  EXPECT_GT(measured, 1.1 * stage.peak.bytes());
  EXPECT_NEAR(*stage.worst_peak_bytes, measured, 0.03 * measured);
}

// The textbook counts: 6 a weight and token, 12 a channel and attended pair, and a ring all-reduce.
TEST_F(Forecasts, WorkAndTrafficFollowTheKnownFormulas) {
  const TinyRun run = prepare("llama", {"train.global_batch=12"}, 4);
  const Declarations& model = run.task->plan().model;
  int64_t multiplied = 0;
  for (const ParamSpec& spec : model.params) {
    if (!spec.is_vector() && spec.name != "embedding.weight") multiplied += spec.elements();
  }
  const int64_t pairs = 16 * 17 / 2;
  const StageForecast stage = forecast_of(run).stages.front();
  EXPECT_EQ(stage.flops, 3 * ((6 * multiplied * 16) + (12 * pairs * 8 * 8 * 4)));
  EXPECT_EQ(stage.bytes_sent.at(Axis::replica), 2 * stage.peak.state.gradients * 3 / 4);
}

void expect_short_excerpts(const PipelineOptions& options, int micro_batches) {
  for (const Program& program : make_programs(options, micro_batches, Purpose::training)) {
    for (const Accumulation accumulation : {Accumulation::sharded, Accumulation::whole}) {
      const Excerpt excerpt = excerpt_of(program, accumulation);
      EXPECT_LE(excerpt.micro_batches, 8 * options.chunks);
      ASSERT_EQ(excerpt.counterparts.size(), program.size());
      for (size_t index = 0; index < program.size(); ++index) {
        const Action& counterpart = excerpt.program.at(excerpt.counterparts[index]);
        EXPECT_EQ(counterpart.kind, program[index].kind);
        EXPECT_EQ(counterpart.passes.size(), program[index].passes.size());
      }
    }
  }
}

TEST(Excerpts, EveryProgramHasAShortOne) {
  for (const int stages : {2, 3, 8}) {
    for (const int chunks : {1, 2, 3}) {
      for (const bool pair_passes : {false, true}) {
        for (const int micro_batches : {1, 2, 7, 32}) {
          expect_short_excerpts({.stages = stages, .chunks = chunks, .pair_passes = pair_passes},
                                micro_batches);
        }
      }
    }
  }
}

TEST(Bubble, FollowsMegatronsFormula) {
  EXPECT_DOUBLE_EQ(bubble_of({.stages = 1}, 4), 0);
  EXPECT_NEAR(bubble_of({.stages = 4}, 8), 3.0 / (8 + 3), 1e-12);
  EXPECT_NEAR(bubble_of({.stages = 8, .chunks = 2}, 32), 7.0 / (64 + 7), 1e-12);
}

}  // namespace
}  // namespace lockstep::testing
