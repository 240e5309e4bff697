#include "recipe/schema.h"

#include <algorithm>

#include "recipe/compounds.h"
#include "recipe/setting_table.h"
#include "recipe/sources.h"
#include "recipe/task_kinds.h"
#include "recipe/values.h"

namespace lockstep {
namespace {

bool reads_megatron_corpus(const DataSettings& data) {
  return std::ranges::any_of(data.train, is_megatron_corpus) ||
         std::ranges::any_of(data.eval.sources, is_megatron_corpus);
}

void add_run(SettingTable& table, Recipe& recipe) {
  table.add("task", recipe.task, choice<TaskKind>(task_names()),
            "What is trained: a language model, a [draft](drafts.md) for one, or [Flux](flux.md).");
  table.add("output", recipe.output, folder(),
            "Where metrics, checkpoints and the export go. NAME is the recipe file's.");
  table.add("seed", recipe.seed, whole(0), "Decides initial weights, sample order and dropout.");
  table.add("device", recipe.device, choice<DeviceChoice>({"auto", "cpu", "cuda"}),
            "`auto` takes CUDA where there is a GPU.");
  table.add("precision", recipe.precision, choice<Precision>({"fp32", "bf16"}),
            "Of computation. Master weights and reductions stay fp32.");
  table.enter("model");
  table.add("from", recipe.model.from, optional(text("a name or a path")),
            "A Hub name, a Hugging Face folder, a checkpoint, or a config.json (fresh weights).");
  table.add("config", recipe.model.config, config_tree(),
            "Overrides the config of `from`, or is the whole model without it. A null stays null.");
}

void add_data(SettingTable& table, DataSettings& data) {
  table.enter("data");
  table.add("train", data.train, data_sources(),
            "Text (.txt), JSON Lines (.jsonl) or Parquet, as a file, folder or pattern; or the "
            "prefix of a .bin/.idx corpus.");
  table.add("eval", data.eval, eval_data(),
            "Evaluation data, or the fraction of `train` to hold out.");
  table.add("columns", data.columns, column_names(), "The file's own name for each column.");
  table.add("tokenizer", data.tokenizer, optional(text("a name, a folder, or bytes")),
            "Unset: the model's own.");
  table.add("chat_template", data.chat_template, optional(text("a file")),
            "A Jinja chat template. Unset: the tokenizer's own.");
  table.add("seq_length", data.seq_length, whole(1, int64_t{1} << 24), "Tokens in a row.");
  table.add("shuffle", data.shuffle, flag(), "False takes samples in file order.");
  table.add(
      "pack", data.pack, flag(),
      "Fills a row with samples, which do not attend to each other. False: one sample a row.");
  table.add("loss_on", data.loss_on, choice<LossOn>({"replies", "all"}),
            "Which tokens of a conversation, or of a prompt and its completion, are targets.");
}

void add_megatron(SettingTable& table, DataSettings& data) {
  const Condition used{"the data is a .bin/.idx corpus", reads_megatron_corpus(data),
                       Severity::note};
  MegatronSettings& megatron = data.megatron;
  table.enter("data.megatron");
  table.add("seed", megatron.seed, optional(whole(0, std::numeric_limits<uint32_t>::max())),
            "Of the sample order. Unset: the recipe's seed.", used);
  table.add("samples", megatron.samples, optional(whole(1)),
            "The size of the sample order, which a longer run replays.", used);
  table.add("eval_samples", megatron.eval_samples, optional(whole(0)),
            "Evaluates only the first so many windows.", used);
  table.add("split", megatron.split, split_shares(),
            "Shares of the sequences: training, evaluation, unused.", used);
  table.add("eod", megatron.eod, optional(whole(0)), "The end-of-document token.", used);
  table.add("pad", megatron.pad, optional(whole(-1)), "The padding token, which is never a target.",
            used);
  table.add("mask_eod_loss", megatron.mask_eod_loss, flag(),
            "Leaves out the loss where the input is `eod`.", used);
  table.add("reset_positions", megatron.reset_positions, flag(),
            "Restarts positions after each `eod`.", used);
  table.add("reset_attention", megatron.reset_attention, flag(),
            "Stops attention from crossing an `eod`.", used);
}

void add_train(SettingTable& table, TrainSettings& train) {
  table.enter("train");
  table.add("steps", train.steps, whole(1), "Optimizer steps.");
  table.add(
      "epochs", train.epochs, optional(real(kPositive)),
      "Passes over the data, or over the order of `data.megatron.samples`, in place of `steps`.");
  table.add("global_batch", train.global_batch, whole(1, int64_t{1} << 30),
            "Rows in a step, over all ranks.");
  table.add("micro_batch", train.micro_batch, whole(1, int64_t{1} << 20),
            "Rows in one forward pass.");
  table.add("batch_ramp", train.batch_ramp, optional(batch_ramp()),
            "Grows the batch from `start` by `increment`, evenly over the first `samples` rows.");
  table.add("clip_norm", train.clip_norm, real(kNotNegative),
            "The largest global gradient norm. 0 turns clipping off.");
  table.add("recompute", train.recompute, choice<Recompute>({"none", "full", "selective"}),
            "Trades computation for activation memory, and changes no number.");
  table.add("recompute_layers", train.recompute_layers, optional(layer_ranges()),
            "Layers recomputed whole, from 0; the multi-token prediction layer follows the last. "
            "Unset: all under `full`, none under `selective`.",
            {{"train.recompute is full or selective", train.recompute != Recompute::none}});
  table.add("recompute_modules", train.recompute_modules, optional(layers_by_module()),
            "Parts of layers to recompute. Unset: the MLPs and residual mixing of every layer.",
            {{"train.recompute is selective", train.recompute == Recompute::selective}});
  table.add("loss_chunks", train.loss_chunks, optional(whole(1)),
            "The least number of pieces in which logits are made. It does not change the loss.");
}

void add_optimizer(SettingTable& table, OptimizerSettings& optimizer) {
  table.enter("optimizer");
  table.add("type", optimizer.type, choice<OptimizerKind>({"adamw", "muon"}),
            "`muon` takes the matrices and leaves the other parameters to AdamW.");
  table.add("lr", optimizer.lr, real(kNotNegative), "The peak learning rate.");
  table.add("betas", optimizer.betas, reals<2>(kBelowOne), "AdamW's decay rates.");
  table.add("eps", optimizer.eps, real(kPositive), "AdamW's epsilon.");
  table.add("weight_decay", optimizer.weight_decay, real(kNotNegative),
            "Decoupled. Parameters of one dimension do not decay.");
  table.add("qk_clip", optimizer.qk_clip, optional(real(kPositive)),
            "After a step, scales down each attention head whose largest logit reached this.");

  const Condition used{"optimizer.type is muon", optimizer.type == OptimizerKind::muon};
  MuonSettings& muon = optimizer.muon;
  table.enter("optimizer.muon");
  table.add("momentum", muon.momentum, real(kBelowOne), "The momentum's decay rate.", used);
  table.add("nesterov", muon.nesterov, flag(), "Uses Nesterov's momentum.", used);
  table.add("matched_rms", muon.matched_rms, real(kPositive),
            "An update is multiplied by this and by the root of its longer side.", used);
  table.add("schedule", muon.schedule, newton_schulz_schedule(),
            "Newton-Schulz iterations X ← aX + (bA + cA²)X, where A = XXᵀ, in order.", used);
  table.add("adamw", muon.adamw, list_of(text("a glob")),
            "Names of the matrices that AdamW updates all the same.", used);
  table.add("gather_gb", muon.gather_gb, real(kPositive),
            "Cap on the momentum that a matrix's owner gathers at once.", used);
  table.add("newton_schulz_gb", muon.newton_schulz_gb, real(kPositive),
            "Cap on one batch of same-shaped matrices.", used);
  table.add("update_gb", muon.update_gb, real(kPositive),
            "Cap on the updates that a rank receives at once.", used);
}

void add_schedule(SettingTable& table, ScheduleSettings& schedule) {
  const bool warms_up = schedule.warmup_steps > 0 || schedule.warmup_ratio.value_or(0) > 0;
  table.enter("schedule");
  table.add("type", schedule.type,
            choice<ScheduleKind>({"constant", "linear", "cosine", "polynomial", "wsd"}),
            "How the learning rate falls after warm-up. `wsd` holds it, then falls linearly.");
  table.add("warmup_steps", schedule.warmup_steps, whole(0), "Steps of linear warm-up.");
  table.add("warmup_ratio", schedule.warmup_ratio, optional(real(kZeroToOne)),
            "The share of the run that is warm-up, in place of `warmup_steps`.");
  table.add("start_lr", schedule.start_lr, real(kNotNegative), "Where warm-up starts.",
            {{"there is a warm-up", warms_up}});
  table.add("end_lr", schedule.end_lr, real(kNotNegative), "Where the decay ends.",
            {{"schedule.type is other than constant", schedule.type != ScheduleKind::constant}});
  table.add("power", schedule.power, real(kPositive), "The exponent of the decay.",
            {{"schedule.type is polynomial", schedule.type == ScheduleKind::polynomial}});
  table.add("decay_steps", schedule.decay_steps, optional(whole(0)),
            "The last steps, over which the rate falls. Unset: a tenth of the run.",
            {{"schedule.type is wsd", schedule.type == ScheduleKind::wsd}});
}

void add_losses(SettingTable& table, MoeSettings& moe, MtpSettings& mtp) {
  table.enter("moe");
  table.add("balance_loss", moe.balance_loss, real(kNotNegative),
            "The weight of each router's load-balancing loss.");
  table.add("balance_scope", moe.balance_scope, choice<BalanceScope>({"sequence", "batch"}),
            "The tokens over which that loss measures the load.",
            {{"moe.balance_loss is above 0", moe.balance_loss > 0}});
  table.add("bias_update_rate", moe.bias_update_rate, real(kNotNegative),
            "How far each step moves an expert's routing bias towards an even load.");
  table.add("force_balance", moe.force_balance, flag(),
            "For benchmarks: deals tokens to experts in turn, so that routers do not choose.");
  table.enter("mtp");
  table.add("loss_weight", mtp.loss_weight, real(kNotNegative),
            "The weight of the multi-token prediction loss, in a model that has the layer.");
}

void add_adapters(SettingTable& table, LoraSettings& lora) {
  // Only a warning would let the run train all weights instead.
  const Condition used{"lora.rank or lora.from is set", lora.rank || lora.from, Severity::error};
  table.enter("lora");
  table.add("rank", lora.rank, optional(whole(1, int64_t{1} << 20)),
            "Freezes the model, and trains [adapters](lora.md) of this rank.");
  table.add("alpha", lora.alpha, optional(real(kPositive)),
            "An adapter's output is scaled by alpha / rank. Unset: the rank.", used);
  table.add("dropout", lora.dropout, real(kBelowOne), "On each adapter's input.", used);
  table.add(
      "targets", lora.targets, optional(list_of(text("a module's name"))),
      "Hugging Face modules, such as `q_proj` or `experts`. Unset: all of attention, MLPs and "
      "experts.",
      used);
  table.add("from", lora.from, optional(text("a folder")),
            "A PEFT adapter to start from, which sets the ranks, alphas and targets.");
}

void add_parallel(SettingTable& table, ParallelSettings& parallel) {
  const Condition pipelined{"parallel.pipeline is above 1", parallel.pipeline > 1, Severity::note};
  table.enter("parallel");
  table.add("tensor", parallel.tensor, parallel_degree(),
            "Tensor parallelism, with sequence parallelism.");
  table.add("pipeline", parallel.pipeline, parallel_degree(), "Pipeline stages.");
  table.add("chunks", parallel.chunks, parallel_degree(), "Interleaved runs of layers in a stage.",
            pipelined);
  table.add("context", parallel.context, parallel_degree(),
            "Ranks that share a sequence. Data parallelism takes what tensor × pipeline × context "
            "leaves.");
  table.add("expert", parallel.expert, parallel_degree(), "Ranks that share a layer's experts.");
  table.add("shard", parallel.shard, shard_degree(),
            "Data-parallel ranks over which parameters, gradients and optimizer state are sharded. "
            "-1: all.");
  table.add("schedule", parallel.schedule, choice<PipelineSchedule>({"1f1b", "gpipe"}),
            "The pipeline's order. `1f1b` is interleaved when there are several chunks.",
            pipelined);
  table.add("stages", parallel.stages, list_of(layer_ranges()),
            "For each stage, one range of layers a chunk. Empty: spread evenly.", pipelined);
  table.add("overlap_p2p", parallel.overlap_p2p, flag(),
            "Overlaps transfers between stages with computation.", pipelined);
  table.add("overlap_b_f", parallel.overlap_b_f, flag(),
            "Pairs a forward with a backward pass, to hide the experts' all-to-all.");
  table.add(
      "context_method", parallel.context_method, choice<ContextMethod>({"colossal", "ulysses"}),
      "`colossal` splits the sequence and gathers keys and values; `ulysses` exchanges heads.",
      {{"parallel.context is above 1", parallel.context > 1, Severity::note}});
  table.add(
      "accumulation", parallel.accumulation, choice<Accumulation>({"sharded", "whole"}),
      "Reduces sharded gradients after every micro-batch, or keeps them whole until the last.",
      {{"parallel.shard, parallel.context or parallel.tensor is other than 1",
        parallel.shard != 1 || parallel.context > 1 || parallel.tensor > 1, Severity::note}});
  table.add("plan", parallel.plan, map_of_text("a map from patterns to styles", "a style"),
            "A [tensor-parallel plan](tensor-plans.md) on the model's Hugging Face names. It keeps "
            "blocks whole, as `layers.*.self_attn: replicate` does, or confirms their split.",
            Condition{"parallel.tensor is above 1", parallel.tensor > 1, Severity::note});
  table.add("timeout_seconds", parallel.timeout_seconds,
            whole(1, std::numeric_limits<int32_t>::max()), "How long a rank waits for another.");
}

void add_checkpoint(SettingTable& table, CheckpointSettings& checkpoint) {
  const Condition saving{"checkpoint.every is above 0", checkpoint.every > 0, Severity::note};
  table.enter("checkpoint");
  table.add("every", checkpoint.every, whole(0),
            "Steps between saves; the last step is saved too. 0 turns saving off.");
  table.add("keep", checkpoint.keep, whole(1), "How many of the newest are kept.", saving);
  table.add("async", checkpoint.async, flag(), "Writes while training goes on.", saving);
  table.add("save_optimizer", checkpoint.save_optimizer, flag(),
            "False saves weights only, which is not enough to resume.", saving);
  table.add("resume_from", checkpoint.resume_from, optional(text("a folder")),
            "A checkpoint to resume from when `output` has none of its own.");
}

void add_eval(SettingTable& table, Recipe& recipe) {
  EvalSettings& eval = recipe.eval;
  const DataSettings& data = recipe.data;
  // These find their evaluation data beside that for training.
  const bool may_come_along = recipe.task == TaskKind::flux || trains_on_dump(recipe);
  const Condition has_data{
      "data.eval or data.megatron.split gives evaluation data",
      data.eval.is_given() || data.megatron.has_eval_share() || may_come_along};
  table.enter("eval");
  table.add("every", eval.every, whole(0), "Steps between evaluations. 0: once, at the end.",
            has_data);
  table.add("every_samples", eval.every_samples, optional(whole(1)),
            "Training rows between evaluations, rounded up to whole steps, in place of `every`.",
            has_data);
  table.add("samples", eval.samples, optional(whole(1)),
            "How many rows an evaluation reads, from the first. Unset: all.", has_data);
  table.add("target_loss", eval.target_loss, optional(real(kAnyNumber)),
            "The run ends at the first evaluation whose loss is this or less.", has_data);
}

void add_profile(SettingTable& table, ProfileSettings& profile) {
  const Condition enabled{"profile.enabled is true", profile.enabled, Severity::note};
  table.enter("profile");
  table.add("enabled", profile.enabled, flag(), "Writes a Chrome trace.");
  table.add("first_step", profile.first_step, whole(1), "The first step traced, from 1.", enabled);
  table.add("last_step", profile.last_step, whole(1), "The last step traced.", enabled);
  table.add("ranks", profile.ranks, optional(list_of(whole(0))), "Unset: all.", enabled);
  table.add("output", profile.output, optional(text("a folder")),
            "Unset: `profile` in the run's output.", enabled);
  table.add("operators", profile.operators, flag(), "Also records ATen's operators.", enabled);
  table.add("memory", profile.memory, flag(), "Also records memory use.", enabled);
}

}  // namespace

std::vector<Setting> schema_of(Recipe& recipe) {
  SettingTable table;
  add_run(table, recipe);
  add_data(table, recipe.data);
  add_megatron(table, recipe.data);
  add_train(table, recipe.train);
  add_optimizer(table, recipe.optimizer);
  add_schedule(table, recipe.schedule);
  add_losses(table, recipe.moe, recipe.mtp);
  add_adapters(table, recipe.lora);
  add_draft_sections(table, recipe);
  add_flux_sections(table, recipe);
  add_parallel(table, recipe.parallel);
  add_checkpoint(table, recipe.checkpoint);
  add_eval(table, recipe);
  add_profile(table, recipe.profile);
  return table.take();
}

std::vector<std::string> native_keys() {
  Recipe recipe;
  std::vector<std::string> keys;
  for (Setting& setting : schema_of(recipe)) keys.push_back(std::move(setting.key));
  return keys;
}

}  // namespace lockstep
