// The section `training`, whose keys are mostly those of transformers' Trainer.

#include <fmt/ranges.h>

#include "dialects/modelopt/sections.h"

namespace lockstep::modelopt {
namespace {

/// Model-Optimizer deletes no checkpoint.
constexpr int64_t kKeepAll = 1'000'000;
constexpr int64_t kMostOfABatch = int64_t{1} << 15;

void translate_length(RecipeTranslation& translation) {
  const std::string steps = "training.max_steps";
  const std::string epochs = "training.num_train_epochs";
  if (translation.read(steps, whole(-1), "train.steps") > 0) {
    translation.copy({{steps, "train.steps"}});
    translation.ignore({{epochs, "max_steps decides the length", Severity::note, "train.epochs"}});
  } else {
    translation.copy({{epochs, "train.epochs", 10}});
  }
  const std::string drop = "training.dataloader_drop_last";
  if (translation.read(drop, flag()).value_or(true)) {
    translation.findings_for().note(
        kDiffersUpstream, translation.near(drop),
        "every sample is trained on; Model-Optimizer drops the last partial batch of each epoch");
  }
}

void translate_batch(RecipeTranslation& translation) {
  translation.copy({{kBatchPerRank, "train.micro_batch", 1}});
  const int64_t rows =
      translation.effective("train.micro_batch", whole(1, kMostOfABatch)).value_or(1);
  const int64_t passes = translation
                             .read("training.gradient_accumulation_steps", whole(1, kMostOfABatch),
                                   "train.global_batch")
                             .value_or(1);
  translation.set("train.global_batch", rows * passes, kBatchPerRank);
  translation.findings_for("train.global_batch")
      .note("batch-per-rank", translation.near(kBatchPerRank),
            fmt::format("the global batch is {} for each data-parallel rank, so it changes with "
                        "their number; {} fixes it",
                        rows * passes, translation.typed("train.global_batch=N")));
}

void translate_optimizer(RecipeTranslation& translation) {
  translation.copy({{"training.learning_rate", "optimizer.lr", 6e-4},
                    {"training.adam_epsilon", "optimizer.eps", 1e-8},
                    {"training.weight_decay", "optimizer.weight_decay", 0.0},
                    {"training.max_grad_norm", "train.clip_norm", 1.0}});
  const auto beta = [&](const std::string& key, double usual) {
    return translation.read(key, real(kBelowOne), "optimizer.betas").value_or(usual);
  };
  translation.set(
      "optimizer.betas",
      Json::array({beta("training.adam_beta1", 0.9), beta("training.adam_beta2", 0.999)}),
      "training.adam_beta1");
  translation.choose({"training.optim",
                      "optimizer.type",
                      {{"adamw_torch", "adamw"}, {"adamw_torch_fused", "adamw"}}});
}

void translate_schedule(RecipeTranslation& translation) {
  const std::string type = "training.lr_scheduler_type";
  translation.choose({type,
                      "schedule.type",
                      {{"linear", "linear"},
                       {"cosine", "cosine"},
                       {"constant", "constant"},
                       {"constant_with_warmup", "constant"}}});
  const std::string warmup =
      translation.prevailing("training.warmup_steps", "training.warmup_ratio");
  if (translation.is(type, "constant")) {
    for (const char* key : {"training.warmup_steps", "training.warmup_ratio"}) {
      translation.ignore(
          {{key, "as in transformers, `constant` has no warm-up; use constant_with_warmup",
            Severity::warning, "schedule.warmup_steps"}});
    }
    return;
  }
  if (warmup == "training.warmup_ratio") {
    translation.copy({{warmup, "schedule.warmup_ratio"}});
    return;
  }
  translation.ignore({{"training.warmup_ratio", "warmup_steps is set", Severity::warning}});
  translation.copy({{warmup, "schedule.warmup_steps", 100}});
}

void translate_saving(RecipeTranslation& translation) {
  const std::string strategy = "training.save_strategy";
  translation.copy({{"training.output_dir", "output"},
                    {"training.resume_from_checkpoint", "checkpoint.resume_from"}});
  // To YAML an unquoted `no` is false.
  if (translation.is(strategy, "no") || translation.is(strategy, false)) {
    translation.set("checkpoint.every", 0, strategy);
    translation.ignore_all({"training.save_steps", "training.save_total_limit"},
                           "save_strategy is no");
    return;
  }
  translation.read(strategy, one_of({"steps", "no"}), "checkpoint.every");
  translation.copy({{"training.save_steps", "checkpoint.every", 5000},
                    {"training.save_total_limit", "checkpoint.keep", kKeepAll}});
}

void translate_tokens(RecipeTranslation& translation) {
  const bool is_dflash_yaml = translation.has_defaults_of_dflash_yaml();
  translation.copy(
      {{"training.training_seq_len", "data.seq_length", is_dflash_yaml ? 4096 : 2048}});
  const std::string key = "training.answer_only_loss";
  const bool replies = translation.read(key, flag(), "data.loss_on").value_or(is_dflash_yaml);
  translation.set("data.loss_on", replies ? "replies" : "all", key);
  if (!replies && translation.effective("draft.states", text()) == "stream") {
    translation.findings_for("data.loss_on")
        .note("prompts-trained", translation.near(key),
              "the draft learns the prompts too. Replicas, here as in Model-Optimizer, read the "
              "data's own tokens and write no replies; `lockstep generate` can write them first");
  }
}

void translate_execution(RecipeTranslation& translation) {
  translation.copy({{"training.seed", "seed", 42},
                    {"training.cp_size", "parallel.context"},
                    {"training.dp_shard_size", "parallel.shard"},
                    {"training.ddp_timeout", "parallel.timeout_seconds", 1800}});
  const bool is_bf16 = translation.read("training.bf16", flag(), "precision").value_or(true);
  translation.set("precision", is_bf16 ? "bf16" : "fp32", "training.bf16");
  translation.require({{"training.fp16", false}}, "precision");
  const std::string recompute = "training.gradient_checkpointing";
  if (translation.read(recompute, flag(), "train.recompute") == true) {
    translation.set("train.recompute", "full", recompute);
  }
}

void report_the_rest(RecipeTranslation& translation) {
  translation.require({{"training.do_eval", false}}, "data.eval");
  const std::string measured = "acceptance is measured afterwards, by `lockstep generate --draft`";
  if (translation.read("training.estimate_ar", flag()) == true) {
    translation.ignore({{"training.estimate_ar", measured, Severity::warning}});
  }
  if (translation.read("training.ar_validate_steps", whole(0)) > 0) {
    translation.ignore({{"training.ar_validate_steps", measured}});
  }
  translation.ignore({
      {"training.logging_steps", "every step is logged"},
      {"training.report_to", "every run writes metrics.jsonl and TensorBoard's files"},
      {"training.disable_tqdm", "the progress line follows the terminal"},
      {"training.tf32", "fp32 products are always exact"},
      {"training.remove_unused_columns", "only the conversation is read"},
      {"training.ddp_find_unused_parameters", "every trained parameter is always reduced"},
      {"training.dataloader_num_workers", "stream.prefetch says how many samples are in flight"},
  });
}

/// In a recipe of the user's own, transformers may have other defaults for these.
void report_assumptions(RecipeTranslation& translation) {
  if (translation.has_defaults_of_dflash_yaml()) return;
  std::vector<std::string> absent;
  for (const char* name : {"per_device_train_batch_size", "learning_rate", "warmup_steps", "bf16",
                           "save_steps", "num_train_epochs"}) {
    if (translation.find(join_keys("training", name)) == nullptr) absent.emplace_back(name);
  }
  if (absent.empty()) return;
  translation.findings_for().note(
      "upstream-default", translation.near("training"),
      fmt::format("does not set {}, so the values of Model-Optimizer's dflash.yaml are used",
                  fmt::join(absent, ", ")));
}

}  // namespace

void translate_training(RecipeTranslation& translation) {
  translate_length(translation);
  translate_batch(translation);
  translate_optimizer(translation);
  translate_schedule(translation);
  translate_saving(translation);
  translate_tokens(translation);
  translate_execution(translation);
  report_the_rest(translation);
  report_assumptions(translation);
}

}  // namespace lockstep::modelopt
