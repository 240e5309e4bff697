#include "recipe/resolved.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "recipe/load.h"
#include "recipe/yaml.h"
#include "support/reports.h"

namespace lockstep {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Written as the resolved file writes it, with every key that can differ from its default changed.
constexpr std::string_view kEverything = R"(
task: dflash
output: "a b/$${x}: \"é\" #\n"
seed: 1
device: cpu
precision: bf16
model: {from: "1e3", config: {a: null, b: {c: [1, 2.0, "no", ""]}, "0": {}}}
data:
  train: [{path: a, weight: 0.1}, {path: b, weight: 0.9}]
  eval: ["0.5", c.txt]
  columns: {prompt: "true"}
  tokenizer: bytes
  chat_template: chat.jinja
  seq_length: 7
  shuffle: false
  pack: false
  loss_on: all
  megatron: {seed: 2, samples: 3, eval_samples: 4, split: [9.0, 1.0], eod: 5, pad: -1,
             mask_eod_loss: true, reset_positions: true, reset_attention: true}
train: {steps: null, epochs: 1.5, global_batch: 64, micro_batch: 2,
        batch_ramp: {start: 8, increment: 4, samples: 8000000000}, clip_norm: 0.0,
        recompute: selective, recompute_layers: [], recompute_modules: {mlp.shared: "0-2,4"},
        loss_chunks: 3}
optimizer:
  {type: muon, lr: 0.30000000000000004, betas: [0.8, 0.7], eps: 1e-20, weight_decay: 0.0,
   qk_clip: 100.0,
   muon: {momentum: 0.5, nesterov: false, matched_rms: 0.4,
          schedule: [{coefficients: [1.0, -2.0, 3.0], steps: 8}, {coefficients: [2.0, -1.5, 0.5], steps: 2}],
          adamw: ["*norm*"], gather_gb: 2.0, newton_schulz_gb: 3.0, update_gb: 4.0}}
schedule: {type: wsd, warmup_steps: null, warmup_ratio: 0.25, start_lr: 0.01, end_lr: 0.02,
           power: 2.0, decay_steps: 9}
moe: {balance_loss: 0.001, balance_scope: batch, bias_update_rate: 0.002, force_balance: true}
mtp: {loss_weight: 0.1}
lora: {rank: 4, alpha: 2.5, dropout: 0.1, targets: [q_proj], from: adapter}
draft: {from: old-draft, layers: 2, heads: 3, kv_heads: 1, head_dim: 4, intermediate_size: 5,
        rope_theta: 6.0, window: 7, block_size: 9, mask_token: 10, export_rope_scaling: {factor: 2.0},
        anchors: 11, distill: false, weights: decay, dpace_alpha: 0.25, decay: 2.0, states: stream,
        capture_layers: [2, 3, 6], dump: states, dump_final_state: before_norm, max_samples: 12}
stream: {folder: replicas, replicas: ["a:1"], prefetch: 2, timeout_seconds: 3}
serve: {tensor: 2, expert: 4, slots: 3, max_tokens: 5, listen: "a:2"}
flux: {latent_size: [2, 4], text_tokens: 3, latents: presampled, vae_scale: 0.5, vae_shift: 0.25,
       timesteps: logit_normal, prompt_dropout: 0.2, empty_encodings: empty, eval_timesteps: dataset}
mlperf: {enabled: false, log: a.txt, org: a, division: open, platform: b, linear_precision: fp32,
         attention_precision: fp16, communication_precision: fp64, clear_caches: true,
         config_filename: c, warmup_steps: 2}
parallel: {tensor: 2, pipeline: 3, chunks: 4, context: 5, expert: 6, shard: -1, schedule: gpipe,
           stages: ["0,2-3", "1,4"], overlap_p2p: false, overlap_b_f: true, context_method: ulysses,
           accumulation: whole, plan: {layers.*.mlp: replicate}, timeout_seconds: 30}
checkpoint: {every: 10, keep: 1, async: true, save_optimizer: false, resume_from: old}
eval: {every: 11, every_samples: null, samples: 12, target_loss: 0.5}
profile: {enabled: true, first_step: 2, last_step: 3, ranks: [0, 4], output: traces,
          operators: false, memory: true}
)";

TEST(Resolved, EveryKeyIsReadAndWrittenBack) {
  Findings findings;
  const Recipe recipe = parse_recipe(kEverything, {}, findings);
  Json written = to_json(parse_yaml(kEverything, "", findings));
  written["output"] = "a b/${x}: \"é\" #\n";
  EXPECT_EQ(to_json(recipe).dump(), written.dump());
  EXPECT_EQ(to_json(parse_recipe(to_yaml(recipe), {}, findings)).dump(), written.dump());
  EXPECT_FALSE(findings.has_errors()) << findings.describe_errors();
}

TEST(Resolved, DefaultsReadBackWithoutFindings) {
  Findings findings;
  const Recipe recipe = parse_recipe("", {}, findings);
  EXPECT_EQ(to_yaml(parse_recipe(to_yaml(recipe), {}, findings)), to_yaml(recipe));
  EXPECT_THAT(testing::lines_of(findings), IsEmpty());
  EXPECT_THAT(to_yaml(recipe), HasSubstr("\n  eps: 1.0e-08\n"));
}

TEST(Resolved, ModulesHaveTheirWrittenNames) {
  EXPECT_EQ(name_of(Module::mlp_experts_activation), "mlp.experts.activation");
  EXPECT_EQ(name_of(Module::residual), "residual");
}

TEST(Resolved, TheReferencePageIsCurrent) {
  const Path page = "docs/recipe-reference.md";
  if (std::getenv("LOCKSTEP_UPDATE_DOCS") != nullptr) write_atomically(page, reference_page());
  EXPECT_EQ(read_file(page), reference_page()) << "rerun with LOCKSTEP_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace lockstep
