// The model's kind of attention, and the keys of latent attention.

#include <cmath>

#include "dialects/mindformers/model_parts.h"
#include "dialects/mindformers/sections.h"

namespace lockstep::mindformers {
namespace {

constexpr double kDefaultFactor = 40;
constexpr double kDefaultMscale = 0.707;

/// YaRN's magnitude correction.
double magnitude(double factor, double mscale) {
  return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
}

void translate_yarn(Translation& translation, double factor, double mscale) {
  const auto native = [](std::string_view name) {
    return join_keys(config_key("rope_parameters"), name);
  };
  translation.set(native("factor"), factor, "model.rotary_scaling_factor");
  translation.set(native("original_max_position_embeddings"),
                  config_count(translation, "max_position_embeddings"),
                  "model.max_position_embeddings");
  translation.copy({{"model.beta_fast", native("beta_fast"), 32.0},
                    {"model.beta_slow", native("beta_slow"), 1.0}});
  const std::string key = "model.mscale_all_dim";
  const double all_dim =
      translation.read(key, real(kPositive), native("mscale_all_dim")).value_or(kDefaultMscale);
  translation.set(native("mscale"), mscale, "model.mscale");
  translation.set(native("mscale_all_dim"), all_dim, key);

  // The config's own rule scales logits by mscale_all_dim, where MindFormers uses mscale.
  const double ratio = magnitude(factor, mscale) / magnitude(factor, all_dim);
  translation.set(config_key("attention_scale_factor"), ratio * ratio, "model.mscale");
  if (ratio == 1) return;
  translation.findings_for(native("mscale"))
      .warning(
          kDiffersUpstream, translation.origin("model.mscale"),
          fmt::format(
              "{} differs from mscale_all_dim, {}, so rotations' cosines and sines are multiplied "
              "by {:.4f}, where MindFormers multiplies their angles; make the two equal",
              mscale, all_dim, ratio));
}

void translate_positions(Translation& translation) {
  const std::string kind = "model.position_embedding_type";
  const std::string rope_type = config_key("rope_parameters.rope_type");
  const std::string scale = config_key("attention_scale_factor");
  translation.choose({kind, rope_type, {{"rope", "default"}, {"yarn", "yarn"}}});
  translation.copy({{"model.rope_theta", config_key("rope_parameters.rope_theta"), 10000.0}});

  const std::string factor_key = "model.rotary_scaling_factor";
  const std::string native_factor = config_key("rope_parameters.factor");
  const auto written_factor = translation.read(factor_key, real(kPositive), native_factor);
  const double factor = written_factor.value_or(kDefaultFactor);
  const double mscale = translation.read("model.mscale", real(kPositive)).value_or(kDefaultMscale);
  const double logit_scale = std::pow(magnitude(factor, mscale), 2);
  const bool is_yarn = translation.effective(rope_type, text()) == "yarn";
  if (is_yarn) {
    translate_yarn(translation, factor, mscale);
  } else {
    // MindFormers corrects the logits under plain RoPE too; a native `rope_type` does not.
    translation.set(scale, translation.is_superseded(rope_type) ? 1.0 : logit_scale, factor_key);
    translation.ignore_all({"model.beta_fast", "model.beta_slow", "model.mscale_all_dim"},
                           "positions do not use yarn");
  }
  if (written_factor || translation.is_superseded(rope_type)) return;
  translation.findings_for(is_yarn ? native_factor : scale)
      .warning(
          "implicit-rope-factor", translation.origin(kind),
          fmt::format("there is no rotary_scaling_factor, so MindFormers' default of {} applies "
                      "and multiplies attention logits by {:.4f}; set {}=1 unless the context is "
                      "being extended",
                      factor, logit_scale, factor_key));
}

}  // namespace

AttentionKind read_attention_kind(Translation& translation, Family family) {
  const std::string key = "model.experimental_attention_variant";
  const std::string variant =
      translation.read(key, text()).value_or(family == Family::deepseek_v4 ? "dsv4_hybrid" : "mla");
  if (variant == "dsv4_hybrid") return AttentionKind::hybrid;
  Findings& findings = translation.findings_for(config_key("model_type"));
  if (variant == "dsa") {
    findings.error("unsupported", translation.origin(key),
                   fmt::format("dsa attention is not implemented; {}=mla trains a model with plain "
                               "latent attention instead",
                               key));
  } else if (variant != "mla") {
    findings.warning("unknown-value", translation.origin(key),
                     fmt::format("'{}' names no variant, so attention is plain latent attention; "
                                 "write mla if that is meant",
                                 variant));
  }
  return AttentionKind::latent;
}

void translate_latent_attention(Translation& translation, Family family) {
  translation.copy({{"model.kv_lora_rank", config_key("kv_lora_rank"), 512},
                    {"model.qk_nope_head_dim", config_key("qk_nope_head_dim"),
                     family == Family::deepseek_v3 ? 128 : 448},
                    {"model.v_head_dim", config_key("v_head_dim"), 128},
                    {"model.qk_layernorm", config_key("qk_layernorm"), false}});
  translate_positions(translation);
}

}  // namespace lockstep::mindformers
