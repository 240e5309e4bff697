// Primus' presets list every argument of Megatron, of which few concern Flux.

#include <algorithm>
#include <set>

#include "base/text.h"
#include "dialects/primus/sections.h"
#include "recipe/yaml_writer.h"

namespace lockstep::primus {
namespace {

struct IdleKeys {
  std::string_view reason;
  std::vector<std::string> patterns;
};

/// Keys that cannot change what is computed, whatever their value.
const std::vector<IdleKeys> kIdleKeys{
    {"it tunes FP8 or FP4, which are not used",
     {"fp8_*", "fp4_*", "mxfp4_*", "use_dual_fp8_output_projection", "use_cpp_fp8_quantize"}},
    {"it chooses among Primus' kernels",
     {"transformer_impl", "apply_rope_fusion", "adaln_*", "use_flash_attn", "use_triton_ops",
      "enable_primus_turbo", "use_turbo_*", "turbo_*", "torch_compile", "te_rng_tracker",
      "gradient_accumulation_fusion", "optimizer_foreach", "empty_unused_memory_level"}},
    {"it tunes Megatron's communication",
     {"overlap_*", "ddp_*", "distributed_backend", "sequence_parallel", "fsdp_prefetch_depth",
      "data_parallel_sharding_strategy"}},
    {"`bf16` decides the precision, and master weights are always fp32",
     {"params_dtype", "use_precision_aware_optimizer", "use_fsdp2_fp32_param_optimizer"}},
    {"samples are read by their number, with no loader to tune",
     {"num_workers", "prefetch_factor", "dataloader_*", "max_samples_per_sequence",
      "mock_dataset"}},
    {"flux.text_tokens and flux.latent_size give a sample's tokens", {"seq_length"}},
    {"the learning rate is constant", {"min_lr", "lr_decay_iters"}},
    {"every run writes the same metrics into its output",
     {"log_*", "tensorboard_*", "wandb_*", "mlflow_*", "disable_tensorboard", "disable_wandb",
      "disable_mlflow", "wall_clock_step_timer", "*sink_level", "check_for_nan_in_loss_and_grad"}},
    {"checkpoints have one format, and a run always resumes from its own",
     {"ckpt_format", "no_save_rng", "no_load_rng", "auto_continue_train"}},
    {"no checkpoint is saved or loaded, or the last step is always saved",
     {"save_interval", "no_save_optim", "async_save", "disable_last_saving", "finetune",
      "no_load_optim"}},
    {"profile is false", {"profile_*", "use_pytorch_profiler", "torch_profiler_*"}},
    {"ranks come from --ranks, torchrun or srun", {"platform"}},
};

std::optional<std::string_view> reason_for_idleness(const std::string& key) {
  const auto matches = [&](const std::string& pattern) { return matches_glob(pattern, key); };
  for (const auto& [reason, patterns] : kIdleKeys) {
    if (std::ranges::any_of(patterns, matches)) return reason;
  }
  return std::nullopt;
}

/// These would change the run, wherever they are set.
void refuse_if_set(Translation& translation) {
  const std::vector<std::pair<std::string, std::string>> native_for_key{
      {"train_samples", "train.steps"},      {"rampup_batch_size", "train.batch_ramp"},
      {"lr_decay_samples", "schedule.type"}, {"decoupled_lr", "optimizer.lr"},
      {"train_data_path", "data.train"},     {"valid_data_path", "data.eval"},
      {"exit_interval", "train.steps"},      {"ckpt_step", "checkpoint.resume_from"}};
  for (const auto& [key, native] : native_for_key) {
    if (translation.find(key) == nullptr) continue;
    translation.findings_for(native).error(
        "unsupported", translation.origin(key),
        fmt::format("is not implemented; use {}, or add {}=null", native, key));
  }
}

}  // namespace

void report_other_keys(Translation& translation, const Experiment& experiment, const Path& file) {
  refuse_if_set(translation);
  const bool lists = is_on(translation, "list_unused");
  Findings& findings = translation.findings_for();
  int64_t unused = 0;
  int64_t unused_written = 0;
  const Node settings = experiment.settings();
  for (const Node& entry : settings.children) {
    if (translation.is_known(entry.key)) continue;
    const std::optional<std::string_view> reason = reason_for_idleness(entry.key);
    const Node* preset = experiment.inherited.find(entry.key);
    const Node* written = experiment.written.find(entry.key);
    const bool is_typed = written != nullptr && written->origin.place.file == kCommandLine;
    const bool is_cleared = entry.kind == Node::Kind::null && !is_typed;
    if (!reason && preset == nullptr && !is_cleared) continue;  // `finish` refuses it.

    translation.find(entry.key);
    if (is_cleared && entry.origin.place.file.empty()) continue;
    const Origin& origin = written != nullptr ? written->origin : entry.origin;
    if (!reason && preset != nullptr && to_json(*preset) != to_json(entry)) {
      findings.warning("no-effect", origin,
                       fmt::format("is not implemented, so the run is as with the preset's {}",
                                   yaml_line(to_json(*preset))));
      continue;
    }
    ++unused;
    if (written != nullptr) ++unused_written;
    if (!lists && !is_typed) continue;
    findings.note(
        "no-effect", origin,
        fmt::format("has no effect here: {}", reason.value_or("it does not apply to Flux")));
  }
  if (unused == 0) return;
  findings.note("unused-keys", {"modules.pre_trainer", {file.string()}},
                fmt::format("{} do not apply here: {} inherited from presets, and {} of the "
                            "recipe's own{}",
                            counted(unused, "key"), unused - unused_written, unused_written,
                            lists ? "" : "; the override list_unused=true lists them"));
}

}  // namespace lockstep::primus
