// The model, its noising and its precision. Defaults are those of Primus' Flux trainer.

#include "dialects/primus/sections.h"
#include "recipe/yaml_writer.h"

namespace lockstep::primus {
namespace {

void require_flux(Translation& translation) {
  const std::optional<std::string> trainer = translation.read("trainer_class", text());
  const std::optional<std::string> type = translation.read("model_type", text());
  const auto refuse = [&](const std::string& key) {
    translation.findings_for().error(
        "unsupported", translation.origin(key),
        "of Primus' models only Flux is implemented: trainer_class must be FluxPretrainTrainer, "
        "and model_type a Flux, such as flux_schnell");
  };
  if (trainer != "FluxPretrainTrainer") refuse("trainer_class");
  if (type && !type->starts_with("flux")) refuse("model_type");
  translation.set("task", "flux", "trainer_class");
}

void translate_width(Translation& translation) {
  constexpr std::string_view kNative = "model.config.attention_head_dim";
  constexpr int64_t kWidest = int64_t{1} << 30;
  const int64_t width = translation.read("hidden_size", whole(1, kWidest), kNative).value_or(3072);
  const int64_t heads = translation.read("num_attention_heads", whole(1), kNative).value_or(24);
  if (width % heads == 0) {
    translation.set(kNative, width / heads, "hidden_size");
  } else {
    translation.findings_for(kNative).error(
        "contradiction", translation.origin("hidden_size"),
        fmt::format("{} cannot be divided among {} heads; change it or num_attention_heads", width,
                    heads));
  }
  translation.require({{"ffn_hidden_size", 4 * width}}, kNative);
}

/// The presets repeat these figures for Megatron's sake, and go stale when sizes are overridden.
void check_repeated_sizes(Translation& translation, const Experiment& experiment) {
  if (experiment.written.has("out_channels")) {
    translation.copy({{"out_channels", "model.config.out_channels"}});
  }
  if (experiment.written.has("num_layers")) {
    translation.ignore({{"num_layers", "num_joint_layers and num_single_layers count the blocks",
                         Severity::warning}});
  }
}

void refuse_narrow_precision(Translation& translation, const std::string& key,
                             std::string_view name, std::string_view cleared) {
  const Node* value = translation.find(key);
  if (value == nullptr || value->scalar == Json(false)) return;
  const bool is_bf16 = translation.effective("precision", text()) == "bf16";
  translation.findings_for("precision")
      .error(
          "unsupported-precision", value->origin,
          fmt::format("{} asks for {}, which is not implemented; to train in {} instead, add "
                      "the override {}={}",
                      yaml_line(to_json(*value)), name, is_bf16 ? "bf16" : "fp32", key, cleared));
}

}  // namespace

void translate_model(Translation& translation, const Experiment& experiment) {
  require_flux(translation);
  translation.copy({{"num_joint_layers", "model.config.num_layers"},
                    {"num_single_layers", "model.config.num_single_layers"},
                    {"num_attention_heads", "model.config.num_attention_heads"},
                    {"context_dim", "model.config.joint_attention_dim"},
                    {"vec_in_dim", "model.config.pooled_projection_dim"},
                    {"in_channels", "model.config.in_channels"},
                    {"patch_size", "model.config.patch_size"},
                    {"axes_dim", "model.config.axes_dims_rope"},
                    {"guidance_embed", "model.config.guidance_embeds"}});
  translate_width(translation);
  check_repeated_sizes(translation, experiment);
  translation.require({{"model_channels", 256},
                       {"theta", 10000},
                       {"layernorm_epsilon", 1e-6},
                       {"activation_func", "openai_gelu"},
                       {"rotary_interleaved", true},
                       {"position_embedding_type", "rope"},
                       {"add_qkv_bias", true},
                       {"single_block_bias", true},
                       {"apply_residual_connection_post_layernorm", false},
                       {"hidden_dropout", 0},
                       {"attention_dropout", 0},
                       {"nemo_chimera_init", false},
                       {"data_parallel_random_init", false}},
                      {});
}

void translate_noising(Translation& translation) {
  translation.choose({"timestep_sampling_strategy",
                      "flux.timesteps",
                      {{"logit_normal", "logit_normal"}, {"direct_uniform", "uniform"}}});
  translation.choose({"vae_latent_mode",
                      "flux.latents",
                      {{"presampled", "presampled"}, {"resample", "resample"}}});
  translation.copy({{"cfg_dropout_prob", "flux.prompt_dropout", 0},
                    {"vae_scale", "flux.vae_scale", 1},
                    {"vae_shift", "flux.vae_shift", 0}});
  const bool resamples = translation.effective("flux.latents", text()) == "resample";
  for (const std::string key : {"vae_scale", "vae_shift"}) {
    if (!resamples || translation.find(key) != nullptr) continue;
    translation.findings_for("flux." + key)
        .error("missing-key", translation.origin(key),
               "resampled latents need it; the benchmark has vae_scale=0.3611 vae_shift=0.1159");
  }
  translation.require(
      {{"scheduler_shift", 1}, {"use_dynamic_shifting", false}, {"num_train_timesteps", 1000}}, {});
  if (is_on(translation, "per_step_rng_reseed")) {
    translation.findings_for().note(
        kDiffersUpstream, translation.origin("per_step_rng_reseed"),
        "noise is always keyed by seed, step and sample; in Primus it also depends on the rank, "
        "and seed 43 repeats what seed 42 draws 10,000 micro-batches later");
  }
}

void translate_precision(Translation& translation) {
  const bool is_bf16 = translation.read("bf16", flag(), "precision").value_or(true);
  translation.set("precision", is_bf16 ? "bf16" : "fp32", "bf16");
  refuse_narrow_precision(translation, "fp8", "FP8", "null");
  refuse_narrow_precision(translation, "fp4", "FP4", "null");
  refuse_narrow_precision(translation, "fp16", "FP16", "false");
  refuse_narrow_precision(translation, "enable_turbo_attention_float8", "FP8 attention", "false");
  translation.require({{"main_params_dtype", "fp32"},
                       {"main_grads_dtype", "fp32"},
                       {"exp_avg_dtype", "fp32"},
                       {"exp_avg_sq_dtype", "fp32"}},
                      "precision");
  if (is_on(translation, "grad_reduce_in_bf16")) {
    translation.findings_for().note(kDiffersUpstream, translation.origin("grad_reduce_in_bf16"),
                                    "gradients are always reduced in fp32");
  }
}

}  // namespace lockstep::primus
