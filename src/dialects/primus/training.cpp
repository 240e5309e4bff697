// How the run proceeds: its steps and seed, the optimizer, the layout, and its files.

#include "base/process.h"
#include "dialects/primus/sections.h"
#include "recipe/scalar.h"

namespace lockstep::primus {
namespace {

/// A launcher gives each run its seed in this variable, which a file with a fixed seed would miss.
void translate_seed(Translation& translation) {
  translation.copy({{"seed", "seed", 1234}});
  const std::optional<std::string> variable = nonempty_variable("PRIMUS_SEED");
  if (!variable) return;
  Node seed{.origin = {"PRIMUS_SEED", {"environment"}}};
  assign_typed(seed, *variable);
  const Node* written = translation.find("seed");
  if (written != nullptr && written->scalar != seed.scalar) {
    translation.findings_for("seed").note(
        "no-effect", written->origin,
        fmt::format("has no effect: PRIMUS_SEED is {}, and prevails", *variable));
  }
  translation.set_tree("seed",
                       seed.kind == Node::Kind::null ? from_json(*variable, seed.origin) : seed);
}

void translate_mlperf_mode(Translation& translation) {
  translation.copy(
      {{"mlperf_mode", "mlperf.enabled"}, {"warmup_train_steps", "mlperf.warmup_steps"}});
}

void translate_schedule(Translation& translation) {
  translation.choose({"lr_decay_style",
                      "schedule.type",
                      {{"linear", "linear"}, {"constant", "constant"}, {"cosine", "cosine"}}});
  if (translation.prevailing("lr_warmup_fraction", "lr_warmup_iters") == "lr_warmup_fraction") {
    translation.copy({{"lr_warmup_fraction", "schedule.warmup_ratio"}});
    // Megatron refuses the two together.
    translation.require({{"lr_warmup_iters", 0}}, "schedule.warmup_ratio");
  } else {
    translation.copy({{"lr_warmup_iters", "schedule.warmup_steps"}});
  }
  translation.copy({{"lr_warmup_init", "schedule.start_lr"}});
  translation.require({{"lr_warmup_samples", 0}}, "schedule.warmup_steps");
  if (translation.effective("schedule.type", text()) == "constant") return;

  translation.copy({{"min_lr", "schedule.end_lr"}});
  const auto decay = translation.read("lr_decay_iters", whole(1), "schedule.type");
  const auto steps = translation.effective("train.steps", whole(1));
  if (decay && steps && decay != steps) {
    translation.findings_for("schedule.type")
        .error("unsupported", translation.origin("lr_decay_iters"),
               fmt::format("the decay always ends with the run, at step {}, not at {}; add "
                           "lr_decay_iters=null",
                           *steps, *decay));
  }
}

void translate_recompute(Translation& translation) {
  const bool is_selective = is_on(translation, "recompute_activations");
  if (translation.find("recompute_granularity") != nullptr) {
    translation.copy({{"recompute_granularity", "train.recompute"}});
  } else if (is_selective) {
    translation.set("train.recompute", "selective", "recompute_activations");
  }
  for (const char* key :
       {"recompute_method", "recompute_num_layers", "recompute_modules", "recompute_layer_ids"}) {
    translation.ignore({{key,
                         "train.recompute_layers and train.recompute_modules choose what is "
                         "recomputed"}});
  }
}

void translate_profiler(Translation& translation) {
  if (!is_on(translation, "profile")) return;
  translation.copy({{"profile", "profile.enabled"},
                    {"profile_step_end", "profile.last_step"},
                    {"profile_ranks", "profile.ranks"}});
  // Megatron counts the steps that are finished when it starts.
  if (const auto finished = translation.read("profile_step_start", whole(0, INT32_MAX))) {
    translation.set("profile.first_step", *finished + 1, "profile_step_start");
  }
}

void translate_output(Translation& translation) {
  Path output;
  for (const char* key : {"workspace", "work_group", "user_name", "exp_name"}) {
    output /= translation.read(key, text(), "output").value_or("");
    if (translation.find(key) != nullptr) continue;
    translation.findings_for("output").error("missing-key", translation.origin(key),
                                             "is required, as part of the output folder's name");
  }
  translation.set("output", output.lexically_normal().string(), "workspace");
}

void translate_saving(Translation& translation, const Experiment& experiment) {
  if (translation.find("save") != nullptr) {
    translation.copy({{"save", "output"}, {"save_interval", "checkpoint.every"}});
  } else {
    const Node* null = experiment.written.find("save");
    translation.set_tree("checkpoint.every",
                         from_json(0, null != nullptr ? null->origin : translation.origin("save")));
  }
  if (translation.effective("checkpoint.every", whole(0)) == 0) return;
  translation.copy({{"async_save", "checkpoint.async"}});
  if (is_on(translation, "no_save_optim")) {
    translation.set("checkpoint.save_optimizer", false, "no_save_optim");
  }
}

void translate_loading(Translation& translation) {
  translation.copy({{"pretrained_checkpoint", "model.from"}});
  // Either native key says where the run starts, so either supersedes `load`.
  if (translation.find("load") == nullptr || translation.is_superseded("model.from") ||
      translation.is_superseded("checkpoint.resume_from")) {
    return;
  }
  const bool finetunes = is_on(translation, "finetune");
  const bool restarts = is_on(translation, "no_load_optim") || finetunes;
  translation.copy({{"load", restarts ? "model.from" : "checkpoint.resume_from"}});
}

}  // namespace

bool is_on(Translation& translation, const std::string& key) {
  return translation.read(key, flag()).value_or(false);
}

void translate_steps(Translation& translation) {
  translation.copy({{"train_iters", "train.steps"},
                    {"global_batch_size", "train.global_batch"},
                    {"micro_batch_size", "train.micro_batch"},
                    {"clip_grad", "train.clip_norm"}});
  translate_seed(translation);
  translate_mlperf_mode(translation);
  translate_profiler(translation);
}

void translate_optimizer(Translation& translation) {
  translation.choose({"optimizer", "optimizer.type", {{"adam", "adamw"}}});
  translation.copy({{"lr", "optimizer.lr"},
                    {"adam_eps", "optimizer.eps"},
                    {"weight_decay", "optimizer.weight_decay"}});
  const auto beta = [&](const std::string& key, double fallback) {
    return translation.read(key, real(kBelowOne), "optimizer.betas").value_or(fallback);
  };
  translation.set("optimizer.betas", {beta("adam_beta1", 0.9), beta("adam_beta2", 0.999)},
                  "adam_beta2");
  translation.require({{"weight_decay_incr_style", "constant"}}, "optimizer.weight_decay");
  translation.require({{"head_lr_mult", 1}, {"weight_deosc", false}}, {});
  translate_schedule(translation);
}

void translate_layout(Translation& translation) {
  translation.copy({{"tensor_model_parallel_size", "parallel.tensor"},
                    {"pipeline_model_parallel_size", "parallel.pipeline"},
                    {"num_virtual_stages_per_pipeline_rank", "parallel.chunks"},
                    {"context_parallel_size", "parallel.context"},
                    {"expert_model_parallel_size", "parallel.expert"}});
  for (const char* key : {"use_distributed_optimizer", "use_megatron_fsdp", "use_torch_fsdp2"}) {
    if (is_on(translation, key)) translation.set("parallel.shard", -1, key);
  }
  const std::string timeout = "distributed_timeout_minutes";
  if (const auto minutes =
          translation.read(timeout, whole(1, 1'000'000), "parallel.timeout_seconds")) {
    translation.set("parallel.timeout_seconds", *minutes * 60, timeout);
  }
  translate_recompute(translation);
}

void translate_files(Translation& translation, const Experiment& experiment) {
  translate_output(translation);
  translate_saving(translation, experiment);
  translate_loading(translation);
}

}  // namespace lockstep::primus
