#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <cmath>
#include <mutex>
#include <set>

#include "models/flux/units.h"
#include "support/flux_runs.h"
#include "support/tiny_flux.h"
#include "tasks/flux/batch.h"

namespace lockstep::flux {
namespace {

using lockstep::testing::flux_findings;
using lockstep::testing::flux_recipe;
using ::testing::AllOf;
using ::testing::HasSubstr;

/// Every sample is the same and has a timestep, so only the draws tell them apart.
class EqualSamples final : public FluxSplit {
 public:
  int64_t size() const override { return 1 << 30; }
  FluxSample at(int64_t /*index*/) const override {
    return {at::ones({5, 12}), at::ones({6}), at::zeros({2, 2, 14}), at::zeros({2, 2, 14}), 3};
  }
};

class FluxBatches : public ::testing::Test {
 protected:
  Batch batch_of(const BatchRequest& request, const std::vector<std::string>& overrides = {}) {
    const auto split = std::make_shared<EqualSamples>();
    const FluxData data{split, split, EmptyEncodings{at::zeros({5, 12}), at::zeros({6})}};
    return make_batch(request, flux_recipe(overrides, findings_), {5, 12, 6, 2, {2, 14}}, data,
                      at::kFloat);
  }

  /// With presampled latents and no shift, the target is the noise.
  std::vector<float> first_noise(Purpose purpose, int64_t step, Range rows, int seed = 42) {
    const at::Tensor target =
        batch_of({.purpose = purpose, .rows = rows, .step = step},
                 {"flux.latents=presampled", "flux.vae_shift=0", fmt::format("seed={}", seed)})
            .target;
    const at::Tensor first = target[0].select(1, 0).contiguous();
    return {first.const_data_ptr<float>(), first.const_data_ptr<float>() + first.numel()};
  }

 private:
  Findings findings_;
};

TEST_F(FluxBatches, ATrainingSampleWithATimestepKeepsItsDropoutAndItsRandomTime) {
  const Batch batch = batch_of({.rows = {0, 1000}, .step = 1});
  const at::Tensor kept = batch.inputs.at(kPooledPrompts).mean(1);
  EXPECT_NEAR(kept.mean().item<double>(), 0.7, 0.06);
  EXPECT_TRUE(at::equal(batch.inputs.at(kPrompts).mean({0, 2}), kept)) << "one draw drops both";
  EXPECT_NEAR(batch.inputs.at(kTimes).mean().item<double>(), 0.5, 0.04);
  EXPECT_NEAR(batch.inputs.at(kTimes).var().item<double>(), 1.0 / 12, 0.01);
}

TEST_F(FluxBatches, AnEvaluationDropsNoPromptAndTakesTheStoredTimestep) {
  const Batch batch = batch_of({.purpose = Purpose::evaluation, .rows = {0, 50}},
                               {"flux.prompt_dropout=1", "flux.eval_timesteps=equidistant"});
  EXPECT_TRUE((batch.inputs.at(kPrompts) == 1).all().item<bool>());
  EXPECT_TRUE((batch.inputs.at(kTimes) == 3.0 / 8).all().item<bool>());
}

TEST_F(FluxBatches, LogitNormalTimesHaveStandardNormalLogits) {
  const Batch batch = batch_of({.rows = {0, 1000}, .step = 1}, {"flux.timesteps=logit_normal"});
  EXPECT_NEAR(batch.inputs.at(kTimes).logit().mean().item<double>(), 0, 0.12);
  EXPECT_NEAR(batch.inputs.at(kTimes).logit().var().item<double>(), 1, 0.17);
}

TEST_F(FluxBatches, NoiseDiffersBySampleStepSeedAndPurposeAtAnyIndex) {
  constexpr int64_t kFar = int64_t{1} << 20;
  std::set<float> seen;
  size_t drawn = 0;
  for (const Purpose purpose : {Purpose::training, Purpose::evaluation}) {
    for (const int seed : {42, 43}) {
      for (const int64_t step : {1, 2, 10'001}) {
        for (const Range rows : {Range{0, 3}, Range{kFar, kFar + 3}}) {
          const std::vector<float> noise = first_noise(purpose, step, rows, seed);
          seen.insert(noise.begin(), noise.end());
          drawn += noise.size();
        }
      }
    }
  }
  EXPECT_EQ(seen.size(), drawn);
}

TEST_F(FluxBatches, ASampleGetsTheSameDrawsInAnyMicroBatch) {
  for (const Purpose purpose : {Purpose::training, Purpose::evaluation}) {
    const Batch all = batch_of({.purpose = purpose, .rows = {8, 16}, .step = 2});
    const Batch some = batch_of({.purpose = purpose, .rows = {11, 14}, .step = 2});
    EXPECT_TRUE(at::equal(some.target, all.target.slice(1, 3, 6)));
    for (const auto& [name, input] : some.inputs) {
      const int64_t axis = input.dim() == 3 ? 1 : 0;
      EXPECT_TRUE(at::equal(input, all.inputs.at(name).slice(axis, 3, 6))) << name;
    }
  }
}

TEST(FluxDraws, NoiseIsIndependentOfTheLatentsSpread) {
  const Draws draws(42, Purpose::training, 1);
  const at::Tensor products =
      draws.noise({0, 4}, 10'000, at::kCPU) * draws.latent_noise({0, 4}, 10'000, at::kCPU);
  EXPECT_NEAR(products.mean().item<double>(), 0, 0.025);
}

class FluxRunDraws : public lockstep::testing::FluxRuns {
 protected:
  /// The first noise and the time of each sample in each micro-batch that a whole run trains on.
  std::multiset<std::pair<float, float>> draws_under(const Settings& layout, int ranks) {
    remove_all(scratch / "run");
    prepare(layout, ranks);
    std::multiset<std::pair<float, float>> drawn;
    std::mutex mutex;
    task->before_batch = [&](BatchRequest& request) {
      if (request.purpose != Purpose::training) return;
      const Draws draws(recipe.seed, request.purpose, request.step);
      const std::lock_guard lock(mutex);
      for (int64_t sample = request.rows.begin; sample < request.rows.end; ++sample) {
        drawn.emplace(draws.noise({sample, sample + 1}, 1, at::kCPU).item<float>(),
                      draws.time(sample, recipe.flux.timesteps));
      }
    };
    train();
    return drawn;
  }
};

TEST_F(FluxRunDraws, TwoReplicasOfTwoShardsShareNoNoiseAndNoTimeAndDrawAsOneRankDoes) {
  const auto sharded = draws_under({"parallel.shard=2", "train={steps: 2, micro_batch: 3}"}, 4);
  std::set<float> noises;
  std::set<float> times;
  for (const auto& [noise, time] : sharded) {
    noises.insert(noise);
    times.insert(time);
  }
  EXPECT_EQ(noises.size(), 24);
  EXPECT_EQ(times.size(), 24);
  EXPECT_EQ(sharded, draws_under({"train.steps=2"}, 1));
}

std::unique_ptr<Task> benchmark_task(const std::vector<std::string>& overrides = {}) {
  Findings findings;
  return plan_or_refuse(parse_recipe("task: flux", overrides, findings), 1, findings);
}

TEST(FluxModel, TheDefaultsAreTheBenchmarksModel) {
  const std::unique_ptr<Task> task = benchmark_task();
  EXPECT_EQ(task->plan().model.trained_elements(), 11'891'178'560);
  size_t tensors = 0;
  for (const auto& [name, rule] : task->model_files().names) tensors += rule.spellings[0].size();
  EXPECT_EQ(tensors, 1156);
  const auto pair = benchmark_task({"model.config={num_layers: 1, num_single_layers: 1}"});
  EXPECT_EQ(pair->plan().model.trained_elements(), 535'318'336);
}

TEST(FluxModel, FreshWeightsAreTheBenchmarks) {
  const auto task = benchmark_task({"model.config={num_layers: 1, num_single_layers: 1}"});
  constexpr int64_t kWidth = 3072;
  for (const ParamSpec& spec : task->plan().model.params) {
    const std::string name = task->model_files().names.at(spec.name).spellings[0][0];
    SCOPED_TRACE(name);
    if (name.ends_with(".bias") || name.ends_with(".linear.weight") || name == "proj_out.weight") {
      EXPECT_THAT(std::get<ConstantInit>(spec.init).values, ::testing::ElementsAre(0));
    } else if (spec.is_vector()) {
      EXPECT_THAT(std::get<ConstantInit>(spec.init).values, ::testing::ElementsAre(1));
    } else if (name.starts_with("time_text_embed")) {
      EXPECT_EQ(std::get<NormalInit>(spec.init).deviation, 0.02);
    } else {
      const bool is_fused = name.starts_with("single") && spec.columns() == kWidth;
      const auto fans = static_cast<double>(is_fused ? 8 * kWidth : spec.rows() + spec.columns());
      EXPECT_DOUBLE_EQ(std::get<UniformInit>(spec.init).bound, std::sqrt(6 / fans));
    }
  }
}

TEST(FluxSettings, WhatCannotBeHonouredIsRefusedWithAWayOut) {
  EXPECT_EQ(flux_findings({}), "");
  const std::vector<std::tuple<std::vector<std::string>, int, std::string>> cases{
      {{"parallel.tensor=5"},
       5,
       "12 heads of attention over 5 ranks; use one of 1, 2, 3, 4, 6, 12"},
      {{"parallel.context=2"}, 2, "no context parallelism"},
      {{"parallel.expert=2"}, 2, "no experts to spread"},
      {{"parallel.tensor=2", "parallel.plan={a: replicate}"}, 2, "parallel.plan=null"},
      {{"lora.rank=4"}, 1, "adapters are not implemented"},
      {{"model.config.guidance_embeds=true"}, 1, "without a guidance embedder"},
      {{"model.config.patch_size=2"}, 1, "use 1"},
      {{"model.config.in_channels=6"}, 1, "four times the latent's channels"},
      {{"model.config.out_channels=4"}, 1, "use null or in_channels"},
      {{"model.config.axes_dims_rope=[1, 2, 3]"}, 1, "three even numbers"},
      {{"model.config.attention_head_dim=8"}, 1, "adds up to 6"},
      {{"model.config.num_layer=1"}, 1, "did you mean 'num_layers'"},
      {{"model.config.num_layers=1000000"}, 1, "the limit is 4096"},
      {{"model.config.model_type=llama"}, 1, "use `task: lm`"}};
  for (const auto& [overrides, ranks, advice] : cases) {
    EXPECT_THAT(flux_findings(overrides, ranks), AllOf(HasSubstr("error"), HasSubstr(advice)));
  }
}

TEST(FluxSettings, WhatOnlyLanguageModelsUseIsReported) {
  for (const std::string setting :
       {"data.seq_length=64", "data.tokenizer=bytes", "data.pack=false", "data.loss_on=all",
        "data.chat_template=a.jinja", "data.columns={prompt: q}", "moe.balance_loss=0.1",
        "moe.force_balance=true", "moe.bias_update_rate=0.1", "mtp.loss_weight=1",
        "train.loss_chunks=2", "optimizer.qk_clip=30", "parallel.overlap_b_f=true"}) {
    EXPECT_THAT(flux_findings({setting}),
                AllOf(HasSubstr(setting.substr(0, setting.find('='))), HasSubstr("[no-effect]")));
  }
  EXPECT_THAT(
      flux_findings({"train.recompute=selective", "train.recompute_modules={mlp.experts: [0]}"}),
      HasSubstr("Flux has no mlp.experts"));
}

}  // namespace
}  // namespace lockstep::flux
