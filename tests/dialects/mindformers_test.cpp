#include <gmock/gmock.h>

#include <numbers>

#include "dialects/read.h"
#include "recipe/resolved.h"
#include "support/reports.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Strings = std::vector<std::string>;

constexpr std::string_view kSmall = R"(training: {steps: 50}
lr_scheduler: {type: ConstantWarmUpLR, warmup_ratio: 0}
checkpoint: {enable_save: false}
optimizer: {type: Muon}
model:
  model_type: deepseek_v4
  experimental_attention_variant: mla
  num_hidden_layers: 4
  seq_length: 32
  rotary_scaling_factor: 1
  mtp_loss_factor: 0.2
train_dataset:
  dataloader:
    type: BlendedMegatronDatasetDataLoader
    config: {seq_length: 32, data_path: ['3', a, 1, b]}
)";

struct Translated {
  Recipe recipe;
  Strings findings;

  /// The value of a native key.
  Json operator[](std::string key) const {
    std::ranges::replace(key, '.', '/');
    return to_json(recipe).at(Json::json_pointer("/" + key));
  }
};

Translated translated(const Strings& overrides, std::string_view yaml = kSmall) {
  const testing::Scratch scratch;
  Findings findings;
  Recipe recipe = read_recipe(scratch.write("small.yaml", yaml), overrides, findings);
  return {std::move(recipe), testing::lines_of(findings)};
}

/// Overrides, a native key, and the value that it then has, in JSON.
struct Outcome {
  Strings overrides;
  std::string key;
  std::string value;
};

void expect_outcomes(const std::vector<Outcome>& outcomes) {
  for (const auto& [overrides, key, value] : outcomes) {
    SCOPED_TRACE(::testing::PrintToString(overrides));
    const Translated result = translated(overrides);
    EXPECT_EQ(result[key], Json::parse(value)) << key;
    EXPECT_THAT(result.findings, Not(Contains(HasSubstr(" error: "))));
  }
}

TEST(MindFormers, ItsOwnDefaultsApplyWhereTheFileIsSilent) {
  EXPECT_THAT(translated({}).findings, IsEmpty());
  expect_outcomes({{{}, "precision", R"("bf16")"},
                   {{}, "optimizer.lr", "1e-5"},
                   {{}, "optimizer.betas", "[0.95, 0.95]"},
                   {{}, "optimizer.qk_clip", "100"},
                   {{}, "parallel.shard", "-1"},
                   {{}, "data.megatron.seed", "1234"},
                   {{}, "moe.bias_update_rate", "0.001"},
                   {{}, "model.config.scoring_func", R"("sqrtsoftplus")"},
                   {{}, "model.config.hc_head", "true"},
                   {{}, "model.config.swiglu_limit", "null"},
                   {{}, "model.config.n_group", "1"}});
}

TEST(MindFormers, KeysThatNeedConvertingAreHonoured) {
  expect_outcomes({
      {{}, "data.train", R"([{"path": "a", "weight": 3}, {"path": "b", "weight": 1}])"},
      {{"train_dataset.dataloader.config.data_path=[a, b]"}, "data.train", R"(["a", "b"])"},
      {{"train_dataset.dataloader.config.create_compressed_eod_mask=true"},
       "data.megatron.reset_attention",
       "true"},
      {{"training={global_batch_size: 8, rampup_batch_size: [2, 3, 40]}"},
       "train.batch_ramp",
       R"({"start": 2, "increment": 3, "samples": 40})"},
      {{"checkpoint.load_path=old"}, "checkpoint.resume_from", R"("old")"},
      {{"checkpoint={load_path: old, no_load_optim: true}"}, "model.from", R"("old")"},
      {{"checkpoint.no_save_optim=true"}, "checkpoint.save_optimizer", "false"},
      {{"parallelism.data_parallel_shard=-4"}, "parallel.shard", "-1"},
      {{"optimizer={ns_coefficients: [1, 2, 3], ns_steps: 7}"},
       "optimizer.muon.schedule",
       R"([{"coefficients": [1, 2, 3], "steps": 7}])"},
      {{"lr_scheduler={type: WarmUpStableDecayLR, decay_start_steps: 40}", "train.steps=70"},
       "schedule.decay_steps",
       "30"},
      {{"lr_scheduler.type=PolynomialWithWarmUpLR"}, "schedule.end_lr", "1e-7"},
      {{"model={moe_aux_loss_coeff: 0.1, moe_router_load_balancing_type: aux_loss}"},
       "moe.balance_scope",
       R"("batch")"},
      {{"model.hidden_act=fusedswiglu"}, "model.config.swiglu_limit", "10"},
      {{"model.hc_eps=0.5"}, "model.config.hc_norm_eps", "0.5"},
      {{"model.hc_sinkhorn_iters=0"}, "model.config.hc_sinkhorn_iters", "1"},
      {{"model.enable_hyper_connections=false"}, "model.config.hc_mult", "0"},
      {{"model.moe_router_score_function=softmax"}, "model.config.use_routing_bias", "false"},
      {{"model.config.n_shared_experts=2"}, "model.config.shared_intermediate_size", "6144"},
  });
}

TEST(MindFormers, OverridesWorkInEitherSpelling) {
  expect_outcomes({
      {{"checkpoint.every=100"}, "checkpoint.every", "100"},
      {{"optimizer.lr=0.5", "lr_scheduler.learning_rate=0.25"}, "optimizer.lr", "0.5"},
      {{"lr_scheduler.learning_rate=0.25"}, "optimizer.lr", "0.25"},
      {{"optimizer.eps=0.5"}, "optimizer.eps", "0.5"},
      {{"optimizer.weight_decay=0.5"}, "optimizer.weight_decay", "0.5"},
      {{"optimizer.type=adamw"}, "optimizer.qk_clip", "null"},
      {{"optimizer={type: AdamW, adamw_betas: [0.1, 0.2]}"}, "optimizer.betas", "[0.9, 0.95]"},
      {{"model.hidden_size=64"}, "model.config.hidden_size", "64"},
      {{"model.config.hidden_size=64"}, "model.config.hidden_size", "64"},
      {{"model.seq_length=8"}, "data.seq_length", "8"},
      {{"train_dataset.dataloader.config.seq_length=8"}, "data.seq_length", "8"},
      {{"model.mtp_loss_scaling_factor=0.5"}, "mtp.loss_weight", "0.5"},
      {{"lr_scheduler.warmup_steps=5"}, "schedule.warmup_steps", "5"},
      {{"schedule.warmup_steps=5"}, "schedule.warmup_steps", "5"},
      {{"train.epochs=2"}, "train.steps", "null"},
      {{"data.train=a.txt"}, "data.megatron.seed", "null"},
      {{"data.train=a.txt"}, "data.tokenizer", R"("bytes")"},
      {{"data.train=other"}, "data.megatron.seed", "1234"},
      {{"model.new_key=1", "model.new_key=null"}, "train.steps", "50"},
  });
}

TEST(MindFormers, ANativeOverrideSupersedesARefusal) {
  struct Refusal {
    Strings cause;
    std::string message;
    std::string remedy;
  };
  const std::vector<Refusal> refusals{
      {{"train_dataset.dataloader.type=MindDataset"}, "data.train=PATH", "data.train=a.jsonl"},
      {{"train_dataset.dataloader.config.data_path=['1']"}, "weight, prefix", "data.train=a"},
      {{"model.compute_dtype=float16"}, "one of bfloat16", "precision=fp32"},
      {{"training.steps=many"}, "training.steps: expected a whole number", "train.steps=1"},
      {{"lr_scheduler.type=null"}, "is required", "schedule.type=cosine"},
      {{"recompute.mode=select"}, "needs recompute.select_module", "train.recompute=none"},
      {{"model.moe_aux_loss_coeff=0.1"}, "load_balancing_type", "moe.balance_scope=batch"},
      {{"model={routed_scaling_factor: 1, moe_router_topk_scaling_factor: 2}"},
       "make them agree",
       "model.config.routed_scaling_factor=3"},
      {{"parallelism={context_parallel: 2, context_parallel_method: hybrid}"},
       "one of colossal, ulysses",
       "parallel.context=1"},
      {{"model.experimental_attention_variant=dsa"}, "dsa attention", "model.config=null"},
      {{"model={experimental_attention_variant: null, dsa_indexer_loss_coeff: 0.1}"},
       "only 0 is",
       "model.config=null"},
      {{"model.experimental_attention_variant=null", "optimizer.adamw_include=['*kv_proj*']"},
       "not the matrix that shares its parameter",
       "optimizer.muon.adamw=[]"},
      {{"model.model_type=qwen3"}, "only deepseek_v3 and deepseek_v4", "model.config=null"},
      {{"model.add_bias_linear=true"}, "only false is", "model.config=null"},
  };
  for (auto [overrides, message, remedy] : refusals) {
    EXPECT_THAT(translated(overrides).findings,
                Contains(AllOf(HasSubstr(" error: "), HasSubstr(message))));
    overrides.push_back(remedy);
    EXPECT_THAT(translated(overrides).findings, Not(Contains(HasSubstr(" error: "))));
  }
}

TEST(MindFormers, RefusesUnknownKeysAtTheirOwnLine) {
  const std::string yaml =
      std::string(kSmall) + "parallelism:\n  tensor_paralel: 2\nprofiler: 1\nswap: {}";
  EXPECT_THAT(translated({"optimizer.lrr=1", "train.stepz=1"}, yaml).findings,
              ElementsAre(HasSubstr("did you mean 'lr'?"),
                          AllOf(HasSubstr(":17: error: parallelism.tensor_paralel"),
                                HasSubstr("'tensor_parallel'?")),
                          HasSubstr(":18: error: profiler: expected a map"), HasSubstr("swap=null"),
                          HasSubstr("did you mean 'steps'?")));
}

TEST(MindFormers, OriginsAreTheUsersOwnKeys) {
  const Recipe recipe = translated({}).recipe;
  EXPECT_EQ(recipe.origin("checkpoint.every").key, "checkpoint.enable_save");
  EXPECT_EQ(recipe.origin("checkpoint.every").place.line, 3);
  EXPECT_EQ(recipe.model.config.find("num_hidden_layers")->origin.key, "model.num_hidden_layers");
  EXPECT_EQ(recipe.model.config.find("num_hidden_layers")->origin.place.line, 8);
}

TEST(MindFormers, TheDefaultVariantIsTransformersV4WhereThatCanExpressIt) {
  const Strings hybrid{"model.experimental_attention_variant=null", "model.v_head_dim=96",
                       "model.csa_compress_ratios=[0, 4, 128, 0, 0]",
                       "optimizer.adamw_include=['*.ape', '*hc_fn*']"};
  const Translated result = translated(hybrid);
  EXPECT_EQ(result["model.config.model_type"], "deepseek_v4");
  EXPECT_EQ(result["model.config.head_dim"], 96);
  EXPECT_EQ(result["model.config.compress_ratios"], Json({0, 4, 128, 0, 0}));
  EXPECT_EQ(result["model.config.train_mtp"], true);
  EXPECT_THAT(
      result.recipe.optimizer.muon.adamw,
      ElementsAre("layers.*.attention.compressor.position_bias", "final.collapse.projection.weight",
                  "mtp.final.collapse.projection.weight"));
  EXPECT_THAT(result.findings, ElementsAre(HasSubstr("are frozen")));

  for (const char* change : {"model.enable_hc_head=false", "model.n_shared_experts=2",
                             "model.hc_eps=1e-5", "model.config.first_k_dense_replace=1"}) {
    Strings changed = hybrid;
    changed.emplace_back(change);
    EXPECT_EQ(translated(changed)["model.config.model_type"], "deepseek_v4_hybrid") << change;
  }
}

TEST(MindFormers, GlobsNameTheSameMatrices) {
  const Translated result = translated(
      {R"(optimizer.adamw_include=["*router*", "decoder.layers.1.*_qb.*", "*norm*", "lm_head*"])"});
  EXPECT_THAT(result.recipe.optimizer.muon.adamw,
              ElementsAre("layers.*.mlp.router.weight", "layers.1.attention.q_up.weight",
                          "mtp.layer.mlp.router.weight"));
  EXPECT_THAT(result.findings, ElementsAre(HasSubstr("'lm_head*' matches no parameter")));
}

TEST(MindFormers, PatternsSelectModules) {
  const auto select = [](const std::string& patterns) {
    return translated({"recompute.mode=select", "recompute.select_module=" + patterns});
  };
  const Translated several =
      select(R"({"mlp.*": [0-1], ".*_hc": [1-2], ".*self_attention": [0-4]})");
  EXPECT_EQ(several["train.recompute_modules"].dump(),
            R"({"attention":"0-4","mlp":"0-1","residual":"1-2"})");
  EXPECT_THAT(several.findings, IsEmpty());
  EXPECT_EQ(select("{transformer_layer.mlp: [0-4]}")["train.recompute_modules.mlp"], "4");

  const Translated nothing = select("{attention: [0]}");
  EXPECT_EQ(nothing["train.recompute_modules"], Json::object());
  const auto whole =
      translated({"recompute={mode: full, full_recompute_layer: [0]}", "train.recompute=full"});
  EXPECT_EQ(whole["train.recompute_layers"], nullptr);
  EXPECT_THAT(nothing.findings, ElementsAre(HasSubstr("matches no module")));
  EXPECT_THAT(select("{mlp.router: [0]}").findings, ElementsAre(HasSubstr("recomputed alone")));
  EXPECT_THAT(select("{'mlp(': [0]}").findings, ElementsAre(HasSubstr("not a regular expression")));
}

TEST(MindFormers, LogitsAreScaledByMscaleWhateverThePositions) {
  // With a factor of e, the correction for an mscale of m is 1 + m/10.
  const std::string factor = fmt::format("model.rotary_scaling_factor={}", std::numbers::e);
  const auto scale = [&](const std::string& settings) {
    return translated({factor, settings})["model.config.attention_scale_factor"].get<double>();
  };
  EXPECT_DOUBLE_EQ(scale("model.mscale=10"), 4);
  EXPECT_DOUBLE_EQ(scale("model={position_embedding_type: yarn, mscale: 10, mscale_all_dim: 10}"),
                   1);
  EXPECT_DOUBLE_EQ(scale("model={position_embedding_type: yarn, mscale: 30, mscale_all_dim: 10}"),
                   4);
}

TEST(MindFormers, TheModelIsDeepseekV3OnlyIfThatCanExpressIt) {
  const std::string v3 = "model={model_type: deepseek_v3, qk_layernorm: true}";
  EXPECT_FALSE(translated({v3})["model.config"].contains("hc_mult"));
  expect_outcomes({{{v3}, "model.config.model_type", R"("deepseek_v3")"}});
  for (const char* change : {"model.rms_norm_eps=1e-5", "model.rotary_scaling_factor=2",
                             "model.config.hc_mult=2", "model.qk_layernorm=false"}) {
    expect_outcomes({{{v3, change}, "model.config.model_type", R"("deepseek_v4_mla")"}});
  }
}

TEST(Dialects, OneForeignSectionDoesNotMakeARecipeForeign) {
  EXPECT_THAT(translated({}, "training: {steps: 5}\nmodel: {from: a}").findings,
              ElementsAre(HasSubstr("training: is not a known key")));
}

}  // namespace
}  // namespace lockstep
