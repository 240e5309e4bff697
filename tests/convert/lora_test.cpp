#include <gmock/gmock.h>

#include "convert/adapter.h"
#include "models/families/family.h"
#include "support/tiny_runs.h"
#include "weights/initialise.h"
#include "weights/peft_writer.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

/// Initial weights in which B is not zero, so that both factors have a gradient from the start.
class RandomFactors final : public WeightReader {
 public:
  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    ParamSpec drawn = spec;
    drawn.init = NormalInit{0.1};
    InitialWeights(7).read(drawn, box, into);
  }
};

class Loras : public TinyRuns {
 protected:
  /// Writes a folder of random adapters, and returns the override that starts from it.
  Overrides random_start(const std::string& family, const Overrides& overrides = {}) {
    const TinyRun run = prepare(family, overrides + Overrides{"lora={rank: 3, alpha: 5}"}, 1);
    folder = scratch / fmt::format("adapter-{}", ++files_written);
    RandomFactors factors;
    write_peft_folder(folder, *run.task->model_files().adapter, {}, run.task->plan().model,
                      factors);
    return {"lora.from=" + folder.string()};
  }

  std::string error_with(const std::string& family, const Overrides& overrides) const {
    return error_of([&] { prepare(family, overrides, 1); });
  }

  Path folder;
};

TEST_F(Loras, EveryFamilyTrainsItsAdaptersAloneAndMatchesOneRank) {
  for (const Family& family : families()) {
    SCOPED_TRACE(family.model_type);
    const std::string name(family.model_type);
    const Overrides common = random_start(name) + Overrides{"train.steps=2", "data.eval=0.1"};
    const TinyRun run = prepare(name, common, 1);
    const Capture reference = run.capture();
    const std::vector<ParamSpec>& params = run.task->plan().model.params;
    for (size_t id = 0; id < params.size(); ++id) {
      const bool is_factor = params[id].name.find(".lora_") != std::string::npos;
      EXPECT_EQ(reference.first_gradients[id].defined(), is_factor) << params[id].name;
      EXPECT_EQ(reference.first_updates[id].any().item<bool>(), is_factor) << params[id].name;
      if (!is_factor) continue;
      EXPECT_TRUE(reference.first_gradients[id].any().item<bool>()) << params[id].name;
    }
    const bool has_experts = tiny_configs().at(name).find("experts") != std::string::npos;
    const Overrides layout{"parallel={tensor: 2, pipeline: 2, shard: 2, overlap_b_f: true}",
                           fmt::format("parallel.expert={}", has_experts ? 2 : 1),
                           "train.recompute=selective"};
    EXPECT_TRUE(matches(compare(run, reference, prepare(name, common + layout, 8).capture())));
  }
}

TEST_F(Loras, DropoutIsTheSameUnderEveryLayout) {
  const Overrides uneven{"model.config.intermediate_size=13", "model.config.attention_bias=true"};
  const Overrides start = uneven + random_start("llama", uneven) + Overrides{"train.steps=2"};
  const Overrides common = start + Overrides{"lora.dropout=0.3"};
  const TinyRun run = prepare("llama", common, 1);
  const Capture reference = run.capture();
  EXPECT_FALSE(matches(compare(run, reference, prepare("llama", start, 1).capture())));
  const std::vector<std::pair<int, Overrides>> layouts{
      {4, {"parallel.tensor=4", "train.recompute=full"}},
      {4,
       {"parallel={tensor: 2, context: 2}", "train.recompute=selective",
        "train.recompute_modules={attention: 0-3, mlp.activation: 0-3}"}},
      {4,
       {"parallel={tensor: 2, context: 2, context_method: ulysses}",
        "parallel.plan={layers.0.self_attn: replicate, layers.1.mlp: replicate}"}}};
  for (const auto& [ranks, layout] : layouts) {
    EXPECT_TRUE(
        matches(compare(run, reference, prepare("llama", common + layout, ranks).capture())))
        << layout.front();
  }
}

TEST_F(Loras, MuonResumesUnderAnotherLayout) {
  const Overrides common =
      random_start("deepseek_v3") +
      Overrides{"optimizer.type=muon", "moe.force_balance=true", "train.steps=3"};
  const TinyRun reference = prepare("deepseek_v3", common, 1);
  const TinyRun first =
      prepare("deepseek_v3", common + Overrides{"parallel={context: 2, expert: 4, shard: -1}"}, 4);
  const TinyRun second =
      prepare("deepseek_v3", common + Overrides{"parallel={tensor: 2, pipeline: 2, chunks: 2}"}, 4);
  EXPECT_TRUE(
      matches(compare(reference, reference.capture(), capture_run({first.leg(1), second.leg()}))));
}

TEST_F(Loras, FreshAdaptersChangeNothingAndAStageMayHaveNone) {
  const Overrides common{"lora={rank: 2, targets: [layers.3.self_attn.v_proj]}", "train.steps=3"};
  const Capture plain = prepare("qwen3", {"train.steps=1"}, 1).capture();
  const TinyRun run = prepare("qwen3", common, 1);
  EXPECT_EQ(run.task->plan().model.trained_elements(), 2 * (16 + 16));
  EXPECT_EQ(run.capture().steps[0].losses, plain.steps[0].losses);
  for (const char* optimizer : {"optimizer.type=adamw", "optimizer.type=muon"}) {
    EXPECT_TRUE(matches_one_rank("qwen3", common + Overrides{optimizer},
                                 {"parallel={pipeline: 2, shard: 2}"}, 4));
  }
}

TEST_F(Loras, Bf16StaysNearFp32) {
  const Overrides common = random_start("mixtral") + Overrides{"moe.force_balance=true"};
  const Capture exact = prepare("mixtral", common, 1).capture();
  const Capture rounded =
      prepare("mixtral", common + Overrides{"precision=bf16", "parallel={tensor: 2, expert: 2}"}, 2)
          .capture();
  EXPECT_THAT(rounded.drifted, ::testing::IsEmpty());
  EXPECT_NEAR(rounded.steps.back().losses[0].second, exact.steps.back().losses[0].second, 0.02);
}

TEST_F(Loras, MergingAnyBoxGivesThatPartOfTheWhole) {
  random_start("qwen3_moe");
  const TinyRun plain = prepare("qwen3_moe", {}, 1);
  InitialWeights base(1);
  MergedWeights merged(base, folder, plain.task->plan().model, plain.task->model_files().names);
  for (const ParamSpec& spec : plain.task->plan().model.params) {
    const at::Tensor both = at::empty({2, spec.rows(), spec.columns()});
    base.read(spec, spec.whole(), both[0]);
    merged.read(spec, spec.whole(), both[1]);
    EXPECT_EQ(!at::equal(both[0], both[1]), merged.changes(spec)) << spec.name;
    const Box box{{1, spec.rows() - 2}, {spec.columns() / 2, spec.columns()}};
    const at::Tensor part = at::empty({box.rows.size(), box.columns.size()});
    merged.read(spec, box, part);
    EXPECT_TRUE(at::allclose(part, part_of(both[1], spec.whole(), box), 0, 1e-6)) << spec.name;
  }
}

TEST_F(Loras, SettingsThatCannotBeHonouredAreRefused) {
  const Overrides start = random_start("mixtral");
  const std::vector<std::pair<Overrides, std::string>> cases{
      {{"lora.alpha=4"}, "lora.rank or lora.from"},
      {{"lora={rank: 2, targets: [q_prj]}"}, "did you mean 'q_proj'?"},
      {{"lora={rank: 2, targets: [lm_head]}"}, "[lora-target]"},
      {{"lora={rank: 2, targets: [gate]}"}, "[lora-target]"},
      {{"lora={rank: 2, targets: []}"}, "is empty"},
      {{"lora={rank: 2, targets: [w1]}"}, "add w3"},
      {{"lora={rank: 2, dropout: 0.1}"}, "adapters on experts"},
      {{"lora.rank=2", "optimizer.qk_clip=1"}, "weights that LoRA freezes"},
      {{"lora.rank=2", "moe.bias_update_rate=0.1"}, "routing biases"},
      {{"lora.from=nowhere"}, "there is no nowhere/adapter_config.json"},
      {start + Overrides{"lora.rank=4"}, "has 3; remove this key"},
      {start + Overrides{"lora.targets=[q_proj]"}, "other targets"},
      {start + Overrides{"model.config.num_hidden_layers=3"}, "has no such weight"},
      {start + Overrides{"model.config.head_dim=4"}, "adapters of another shape"}};
  for (const auto& [overrides, expected] : cases) {
    EXPECT_THAT(error_with("mixtral", overrides), HasSubstr(expected));
  }
}

TEST_F(Loras, OtherFeaturesOfPeftAreRefusedByName) {
  const Overrides start = random_start("llama");
  const Json plain = Json::parse(read_file(folder / kAdapterConfigFile));
  const Json features = Json::parse(R"({
      "use_dora": true, "bias": "all", "lora_bias": true, "modules_to_save": ["lm_head"],
      "init_lora_weights": "pissa", "peft_type": "IA3", "fan_in_fan_out": true,
      "layer_replication": [[0, 2]], "alora_invocation_tokens": [5], "a_later_feature": {"on": 1},
      "alpha_pattern": {"(": 1}, "r": 0})");
  for (const auto& [key, value] : features.items()) {
    Json config = plain;
    config[key] = value;
    write_atomically(folder / kAdapterConfigFile, config.dump());
    EXPECT_THAT(error_with("llama", start), HasSubstr(": " + key));
  }
}

}  // namespace
}  // namespace lockstep::testing
