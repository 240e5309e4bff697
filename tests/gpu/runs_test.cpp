// Training on one GPU, against the same recipe on the CPU.

#include <gmock/gmock.h>

#include <chrono>
#include <sstream>
#include <string>
#include <vector>

#include "comm/processes.h"
#include "data/flux/synthetic.h"
#include "engine/output.h"
#include "engine/run.h"
#include "engine/trainer.h"
#include "gpu/require_gpu.h"
#include "gpu/step_watch.h"
#include "models/families/family.h"
#include "ops/cuda/fused.h"
#include "support/tiny_flux.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {
namespace {

constexpr double kFp32Apart = 1e-4;
constexpr double kBf16Apart = 3e-2;

std::unique_ptr<World> alone_on(DeviceChoice device) {
  return join_world(std::nullopt, device, std::chrono::seconds(60));
}

class GpuRuns : public OnGpu<TinyRuns> {
 protected:
  TinyRun prepare_flux(const Overrides& overrides) const {
    const Path folder = scratch / "flux";
    if (!std::filesystem::exists(folder)) {
      flux_data::write_synthetic(folder, {.samples = 12, .shapes = {5, 12, 6, 2, {2, 14}}});
    }
    Findings findings;
    const Overrides source{"data.train=" + (folder / "train").string()};
    TinyRun run{flux_recipe(source + overrides, findings)};
    run.task = prepare_task(run.recipe, 1, Purpose::training, findings);
    return run;
  }

  /// The second step shows the first one's update. Returns whether flash attention ran.
  static bool expect_steps_of_the_cpu(const TinyRun& run, double apart) {
    const auto cpu = alone_on(DeviceChoice::cpu);
    const auto gpu = alone_on(DeviceChoice::cuda);
    Trainer on_cpu(*run.task, run.recipe, *cpu);
    Trainer on_gpu(*run.task, run.recipe, *gpu);
    on_cpu.start();
    on_gpu.start();
    const StepScript script{make_programs(run.task->plan().pipeline, 1, Purpose::training).front()};
    bool used_flash = false;
    for (int step = 1; step <= 2; ++step) {
      const StepReport expected = on_cpu.step(script, {});
      StepWatch watch;
      const StepReport actual = on_gpu.step(script, {&watch});
      const double loss = expected.losses.front().second;
      EXPECT_NEAR(actual.losses.front().second, loss, apart * loss);
      EXPECT_NEAR(actual.grad_norm, expected.grad_norm, apart * expected.grad_norm);
      EXPECT_THAT(watch.faults(), ::testing::IsEmpty());
      EXPECT_EQ(watch.reads_for_the_log(), kReadsForTheLog);
      EXPECT_EQ(watch.reads_in_passes(), expert_layers(run.task->plan().model));
      used_flash = watch.saw("aten::_flash_attention_backward");
    }
    return used_flash;
  }

  static int64_t expert_layers(const Declarations& model) {
    return std::ranges::count_if(model.params, [](const ParamSpec& spec) {
      return spec.mesh == MeshKind::expert && spec.name.find("down") != std::string::npos;
    });
  }

  /// Trains or resumes in `output`, and returns each loss of its metrics, evaluations included.
  std::vector<double> train(DeviceChoice device, const Path& output, int steps) const {
    const TinyRun run =
        prepare("mixtral",
                one_batch + Overrides{"output=" + output.string(), "data.eval=0.1", "eval.every=1",
                                      "checkpoint.every=1", fmt::format("train.steps={}", steps)},
                1);
    Console silent(nullptr);
    run_training(*run.task, run.recipe, *alone_on(device), silent);
    std::vector<double> losses;
    std::istringstream lines(read_file(output / "metrics.jsonl"));
    for (std::string text; std::getline(lines, text);) {
      const Json line = Json::parse(text);
      losses.push_back(line.at(line.contains("loss") ? "loss" : "eval_loss"));
    }
    return losses;
  }

  Overrides one_batch{"train.micro_batch=4"};
  Overrides draft{"task=dflash", "draft={layers: 2, block_size: 4, anchors: 3, mask_token: 63}"};
};

TEST_F(GpuRuns, EveryFamilyTrainsAsOnTheCpuAndWaitsOnlyForExpertCountsAndTheLog) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.model_type);
    expect_steps_of_the_cpu(prepare(std::string(family.model_type), one_batch, 1), kFp32Apart);
  }
}

TEST_F(GpuRuns, SoDoMuonItsRulesDropoutAdaptersDraftsAndFlux) {
  const Overrides muon{"optimizer.type=muon", "optimizer.qk_clip=0.5",
                       "moe={balance_loss: 0.01, bias_update_rate: 0.002}"};
  const Overrides lora{"lora={rank: 3, dropout: 0.1}", "model.config.attention_dropout=0.1",
                       "train.recompute=full"};
  expect_steps_of_the_cpu(prepare("deepseek_v3", one_batch + muon, 1), kFp32Apart);
  expect_steps_of_the_cpu(prepare("llama", one_batch + lora, 1), kFp32Apart);
  expect_steps_of_the_cpu(prepare("llama", one_batch + draft, 1), kFp32Apart);
  expect_steps_of_the_cpu(prepare_flux(one_batch), kFp32Apart);
}

// Rounding flips a router's choices, so these models are dense.
TEST_F(GpuRuns, Bf16UsesFlashAttentionAndStaysNearTheCpu) {
  const bool has_flash = ops::cuda::generation(at::empty({1}, kGpu)) >= 8;
  const Overrides bf16 = one_batch + Overrides{"precision=bf16"};
  EXPECT_EQ(expect_steps_of_the_cpu(prepare("llama", bf16, 1), kBf16Apart), has_flash);
  EXPECT_EQ(expect_steps_of_the_cpu(prepare("qwen2", bf16, 1), kBf16Apart), has_flash);
  EXPECT_EQ(expect_steps_of_the_cpu(prepare_flux(bf16), kBf16Apart), has_flash);
}

TEST_F(GpuRuns, ARunSavesResumesEvaluatesAndExports) {
  const std::vector<double> expected = train(DeviceChoice::cpu, scratch / "cpu", 2);
  ASSERT_EQ(expected.size(), 4);
  train(DeviceChoice::cuda, scratch / "gpu", 1);
  EXPECT_THAT(train(DeviceChoice::cuda, scratch / "gpu", 2),
              ::testing::Pointwise(::testing::DoubleNear(kFp32Apart), expected));

  const auto first_loss_from = [&](const char* run) {
    const Overrides exported{"model.config=null",
                             "model.from=" + (scratch / run / "export").string(), "train.steps=1"};
    return prepare("mixtral", exported, 1).capture().steps.front().losses.front().second;
  };
  EXPECT_NEAR(first_loss_from("gpu"), first_loss_from("cpu"), kFp32Apart);
}

}  // namespace
}  // namespace lockstep::testing
