// Failures that people have met in other trainers, and that leave the loss looking normal.

#include <gmock/gmock.h>

#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class FieldFaults : public TinyRuns {
 protected:
  static const at::Tensor& named(const TinyRun& run, const LogicalTensors& tensors,
                                 const std::string& name) {
    const std::vector<ParamSpec>& params = run.task->plan().model.params;
    return tensors.at(std::ranges::find(params, name, &ParamSpec::name) - params.begin());
  }
};

TEST_F(FieldFaults, LossIsAMeanOverTheWholeStepsTargets) {
  const Overrides common{
      data_override("data.train", sample_line(0, 48, 3) + sample_line(1, 48, 40)),
      "data.seq_length=48", "train.global_batch=2", "train.micro_batch=2"};
  EXPECT_EQ(prepare("llama", common, 1).capture().steps.front().counts.terms.front(), 43);
  EXPECT_TRUE(matches_one_rank("llama", common, {"train.micro_batch=1"}, 1));
  EXPECT_TRUE(matches_one_rank("llama", common, {"train.micro_batch=1"}, 2));
}

TEST_F(FieldFaults, AClippedStepMatchesOneRank) {
  const Overrides common{"train.clip_norm=0.1"};
  EXPECT_GT(prepare("mixtral", common, 1).capture().steps.front().grad_norm, 0.5);
  EXPECT_TRUE(matches_one_rank("mixtral", common, {"parallel={tensor: 2, expert: 2}"}, 4));
}

// A match includes that every copy of every parameter has the same bits after every step.
TEST_F(FieldFaults, TiedEmbeddingsStayTied) {
  for (const char* optimizer : {"optimizer={}", "optimizer={type: muon, muon: {adamw: []}}"}) {
    EXPECT_TRUE(matches_one_rank(
        "qwen3", {"model.config.tie_word_embeddings=true", optimizer, "optimizer.eps=1e-3"},
        {"parallel={pipeline: 2, shard: 2}"}, 4));
  }
}

TEST_F(FieldFaults, ReplicatedWeightsDoNotDrift) {
  EXPECT_TRUE(matches_one_rank("qwen3", {}, {"parallel.tensor=2"}, 2));
}

TEST_F(FieldFaults, ExpertGradientsDoNotScaleWithTheirDegree) {
  for (const char* degree : {"parallel.expert=1", "parallel.expert=2", "parallel.expert=4"}) {
    EXPECT_TRUE(matches_one_rank("mixtral", {}, {degree}, 4)) << degree;
  }
}

TEST_F(FieldFaults, AnIdleExpertCannotStallAStep) {
  // Every layer routes by the token's id, and every id here leads to expert 0.
  const std::string line = R"({"input_ids": [0, 8, 16, 24, 32, 40, 48, 56, 8, 0]})";
  const Overrides common{data_override("data.train", line + "\n"), "data.pack=false",
                         "model.config.num_hash_layers=4", "model.config.num_experts_per_tok=1",
                         "model.config.num_nextn_predict_layers=0"};
  for (const char* layout : {"parallel.expert=2", "parallel.shard=2"}) {
    EXPECT_TRUE(matches_one_rank("deepseek_v4_mla", common, {layout}, 2)) << layout;
    const TinyRun run = prepare("deepseek_v4_mla", common + Overrides{layout}, 2);
    const at::Tensor by_expert =
        named(run, run.capture().first_gradients, "layers.2.mlp.experts.down.weight").view({8, -1});
    EXPECT_GT(by_expert[0].abs().max().item<float>(), 0);
    EXPECT_EQ(by_expert.slice(0, 1).abs().max().item<float>(), 0);
  }
}

TEST_F(FieldFaults, MuonsUpdateDoesNotDependOnSharding) {
  for (const char* layout : {"parallel.tensor=2", "parallel.shard=2"}) {
    EXPECT_TRUE(matches_one_rank("deepseek_v3", {"optimizer.type=muon"}, {layout}, 2)) << layout;
  }
}

TEST_F(FieldFaults, FewKeyValueHeadsAreRepeatedOrRefused) {
  EXPECT_TRUE(matches_one_rank("qwen2", {}, {"parallel.tensor=4"}, 4));
  EXPECT_TRUE(matches_one_rank("minimax_m2", {}, {"parallel={tensor: 4, shard: 2}"}, 8));
  const Overrides three{"model.config.num_attention_heads=6", "model.config.num_key_value_heads=3",
                        "parallel.tensor=2"};
  EXPECT_THAT(error_of([&] { prepare("llama", three, 2); }),
              AllOf(HasSubstr("parallel.tensor"), HasSubstr("3 key/value heads over 2 ranks"),
                    HasSubstr("use one of 1, 3, 6")));
}

TEST_F(FieldFaults, AnOddVocabularyIsSplitWithoutPadding) {
  EXPECT_TRUE(matches_one_rank("llama", {"model.config.vocab_size=101"}, {"parallel.tensor=2"}, 2));
}

TEST_F(FieldFaults, ARankWithNoTargetsContributesZero) {
  const std::string line = sample_line(0, 16, 1);
  const Overrides common{data_override("data.train", line), data_override("data.eval", line),
                         "train.global_batch=1"};
  for (const char* method :
       {"parallel.context_method=colossal", "parallel.context_method=ulysses"}) {
    EXPECT_TRUE(matches_one_rank("llama", common, {"parallel.context=2", method}, 2)) << method;
  }
}

TEST_F(FieldFaults, NoAcceptedPipelineHangs) {
  for (const int micro_batches : {1, 2, 3, 5}) {
    const Overrides common{"model.config.num_hidden_layers=8",
                           fmt::format("train.global_batch={}", micro_batches)};
    for (const char* chunks : {"parallel.chunks=1", "parallel.chunks=2"}) {
      EXPECT_TRUE(matches_one_rank("llama", common, {"parallel.pipeline=4", chunks}, 4))
          << micro_batches << " micro-batches, " << chunks;
    }
  }
}

TEST_F(FieldFaults, EvaluationScoresEachSampleOnce) {
  for (const int samples : {13, 3}) {
    for (const char* packing : {"data.pack=false", "data.pack=true"}) {
      const Overrides common{data_override("data.eval", sample_lines(samples)), packing,
                             "train={steps: 1, global_batch: 8, micro_batch: 2}"};
      EXPECT_TRUE(matches_one_rank("llama", common, {}, 4));
      EXPECT_EQ(prepare("llama", common, 4).capture().evaluations.at(0).counts.samples, samples);
    }
  }
}

TEST_F(FieldFaults, ResumingChangesNothing) {
  for (const char* optimizer : {"optimizer.type=adamw", "optimizer.type=muon"}) {
    // An epoch is three steps.
    const TinyRun run =
        prepare("deepseek_v4_mla",
                {data_override("data.train", sample_lines(12)), "data.pack=false",
                 "model.config.attention_dropout=0.1", "model.config.hidden_dropout=0.1",
                 "schedule={type: cosine, warmup_steps: 2}", "moe.bias_update_rate=0.01",
                 "train.steps=7", "parallel={shard: 2, expert: 2}", optimizer},
                2);
    const Capture unbroken = run.capture();
    const Capture resumed = capture_run({run.leg(2), run.leg(3), run.leg()});
    ASSERT_EQ(resumed.steps.size(), 7);
    for (size_t step = 0; step < 7; ++step) {
      EXPECT_EQ(resumed.steps[step].progress, unbroken.steps[step].progress);
      EXPECT_EQ(resumed.steps[step].lr, unbroken.steps[step].lr);
      EXPECT_EQ(resumed.steps[step].losses, unbroken.steps[step].losses);
    }
    for (size_t id = 0; id < unbroken.weights.size(); ++id) {
      EXPECT_TRUE(resumed.weights[id].equal(unbroken.weights[id])) << id;
    }
  }
}

TEST_F(FieldFaults, TheDataPositionSurvivesANewLayout) {
  const Overrides common{"train.global_batch=8"};
  const TinyRun four = prepare("llama", common + Overrides{"parallel.shard=4"}, 4);
  const Capture unbroken = four.capture();
  for (const int ranks : {2, 8}) {
    const TinyRun other = prepare("llama", common, ranks);
    EXPECT_TRUE(matches(compare(four, unbroken, capture_run({four.leg(2), other.leg()})))) << ranks;
  }
}

}  // namespace
}  // namespace lockstep::testing
