// The model section, which becomes a config in Hugging Face's spelling.

#include <algorithm>

#include "dialects/mindformers/model_parts.h"
#include "dialects/mindformers/sections.h"
#include "recipe/recipe.h"

namespace lockstep::mindformers {
namespace {

/// MindFormers draws every matrix with this deviation, whatever `initializer_range` says.
constexpr double kUpstreamDeviation = 0.01;

/// A key with one name in both formats, and its default in each family.
struct SameName {
  const char* name;
  Json v3;
  Json v4;
};

void copy_same_names(Translation& translation, Family family) {
  const std::vector<SameName> table{
      {"vocab_size", 129280, 129280},
      {"hidden_size", 7168, 7168},
      {"intermediate_size", 18432, 18432},
      {"num_hidden_layers", 61, 61},
      {"first_k_dense_replace", 3, 0},
      {"num_nextn_predict_layers", 1, 1},
      {"tie_word_embeddings", false, false},
      {"rms_norm_eps", 1e-6, 1e-6},
      {"initializer_range", kUpstreamDeviation, kUpstreamDeviation},
      {"hidden_dropout", 0.0, 0.0},
      {"attention_dropout", 0.0, 0.0},
      {"num_attention_heads", 128, 128},
      {"q_lora_rank", 1536, 1536},
      {"qk_rope_head_dim", 64, 64},
      {"max_position_embeddings", 4096, 1048576},
      {"moe_intermediate_size", 2048, 3072},
      {"n_routed_experts", 256, 384},
      {"n_shared_experts", 1, 1},
      {"num_experts_per_tok", 8, 6},
      {"n_group", 8, 0},
      {"topk_group", 4, 1},
      {"norm_topk_prob", true, true},
      {"num_hash_layers", 0, 3},
      {"hc_mult", 4, 4},
      {"hc_sinkhorn_iters", 20, 20},
  };
  for (const auto& [name, v3, v4] : table) {
    translation.copy(
        {{join_keys("model", name), config_key(name), family == Family::deepseek_v3 ? v3 : v4}});
  }
}

void report_initialisation(Translation& translation) {
  const std::string native = config_key("initializer_range");
  const auto deviation = translation.effective(native, real(kPositive));
  if (!deviation || *deviation == kUpstreamDeviation) return;
  translation.findings_for(native).note(
      kDiffersUpstream, translation.origin("model.initializer_range"),
      fmt::format("weights start with a deviation of {}; MindFormers ignores this key and uses {}",
                  *deviation, kUpstreamDeviation));
}

void translate_activation(Translation& translation, Family family) {
  const std::string key = "model.swiglu_limit";
  const std::string native = config_key("swiglu_limit");
  translation.set(native, nullptr, key);
  if (translation.read("model.hidden_act", one_of({"silu", "fusedswiglu"})) == "fusedswiglu") {
    translation.copy({{key, native, family == Family::deepseek_v4 ? Json(10.0) : Json()}});
  } else {
    translation.ignore({{key, "only hidden_act: fusedswiglu clamps", Severity::warning, native}});
  }
}

void translate_residuals(Translation& translation, Family family) {
  const std::string key = "model.enable_hyper_connections";
  if (!translation.read(key, flag()).value_or(family == Family::deepseek_v4)) {
    translation.set(config_key("hc_mult"), 0, key);
  }
  const bool has_streams = config_count(translation, "hc_mult") > 0;
  translation.set(config_key("hc_eps"), 1e-6, key);
  translation.copy({{"model.hc_eps", config_key("hc_norm_eps"), 1e-6},
                    {"model.enable_hc_head", config_key("hc_head"), true}});
  const std::string iterations = config_key("hc_sinkhorn_iters");
  if (translation.effective(iterations, whole(0)) == 0) {
    translation.set(iterations, 1, "model.hc_sinkhorn_iters");
    translation.findings_for(iterations)
        .note("adjusted", translation.origin("model.hc_sinkhorn_iters"),
              "0 iterations act as 1, as in MindFormers");
  }
  if (has_streams) return;
  translation.set(config_key("hc_head"), false, key);
  translation.ignore_all(
      {"model.hc_mult", "model.hc_sinkhorn_iters", "model.hc_eps", "model.enable_hc_head"},
      "there are no hyper-connections");
}

using ConfigValues = std::vector<std::pair<const char*, Json>>;

/// Changes the model's type to one that has no keys for these values, if the model has them all.
bool narrow_to(Translation& translation, const char* model_type, const ConfigValues& fixed) {
  const auto holds = [&](const auto& row) {
    return !translation.is_superseded(config_key(row.first)) &&
           config_value(translation, row.first) == row.second;
  };
  if (!std::ranges::all_of(fixed, holds)) return false;
  translation.set(config_key("model_type"), model_type, "model.model_type");
  for (const auto& row : fixed) translation.unset(config_key(row.first));
  return true;
}

/// Drops the keys that transformers' DeepSeek-V3 lacks, if the model is one that it describes.
void narrow_to_deepseek_v3(Translation& translation) {
  const ConfigValues fixed_in_v3{
      {"scoring_func", "sigmoid"},
      {"use_routing_bias", true},
      {"num_hash_layers", 0},
      {"swiglu_limit", nullptr},
      {"shared_intermediate_size", default_shared_width(translation)},
      {"qk_layernorm", true},
      {"hidden_dropout", 0},
      {"attention_scale_factor", 1},
      {"hc_mult", 0},
      {"hc_sinkhorn_iters", 20},
      {"hc_eps", 1e-6},
      {"hc_norm_eps", 1e-6},
      {"hc_head", false},
  };
  const bool latent_norms_fit =
      translation.effective(config_key("rms_norm_eps"), real(kPositive)) == 1e-6;
  if (latent_norms_fit) narrow_to(translation, "deepseek_v3", fixed_in_v3);
}

/// Likewise for its DeepSeek-V4.
void narrow_to_deepseek_v4(Translation& translation) {
  const ConfigValues fixed_in_v4{
      {"first_k_dense_replace", 0},
      {"n_shared_experts", 1},
      {"shared_intermediate_size", config_value(translation, "moe_intermediate_size")},
      {"n_group", 1},
      {"topk_group", 1},
      {"norm_topk_prob", true},
      {"use_routing_bias", true},
      {"hidden_dropout", 0},
      {"hc_norm_eps", config_value(translation, "rms_norm_eps")},
      {"hc_head", true},
  };
  const std::string limit = config_key("swiglu_limit");
  const bool clamps = !config_value(translation, "swiglu_limit").is_null();
  if (translation.is_superseded(config_key("model_type")) ||
      translation.is_superseded(config_key("intermediate_size")) ||
      (!clamps && translation.is_superseded(limit))) {
    return;
  }
  if (!narrow_to(translation, "deepseek_v4", fixed_in_v4)) return;
  translation.unset(config_key("intermediate_size"));
  translation.set(config_key("train_mtp"), true, "model.num_nextn_predict_layers");
  // That family always clamps.
  if (!clamps) translation.set(limit, 1e30, "model.hidden_act");
}

void translate_precision(Translation& translation) {
  translation.choose(
      {"model.compute_dtype",
       "precision",
       {{"bfloat16", "bf16"}, {"bf16", "bf16"}, {"float32", "fp32"}, {"fp32", "fp32"}}});
  for (const char* key : {"model.layernorm_compute_dtype", "model.rotary_dtype",
                          "model.softmax_compute_dtype", "model.router_dense_type"}) {
    const std::string type = translation.read(key, text()).value_or("fp32");
    if (type != "fp32" && type != "float32") {
      translation.ignore({{key, "this part always computes in fp32", Severity::warning}});
    }
  }
  translation.ignore({{"model.params_dtype",
                       "master weights are fp32 and their copies follow compute_dtype; MindFormers "
                       "ignores it too"}});
}

void translate_loss(Translation& translation) {
  const std::string chunks = "model.chunk_loss_num";
  const int64_t count = translation.read(chunks, whole(0), "train.loss_chunks").value_or(0);
  if (count > 0) translation.set("train.loss_chunks", count, chunks);

  const std::string first = "model.mtp_loss_scaling_factor";
  const std::string second = "model.mtp_loss_factor";
  if (config_count(translation, "num_nextn_predict_layers") == 0) {
    translation.ignore_all({first, second}, "there is no multi-token prediction layer");
    return;
  }
  const std::string key = translation.agreed_alias(first, second, "mtp.loss_weight");
  translation.copy({{key, "mtp.loss_weight"}});
  if (translation.find(key) != nullptr) return;
  translation.findings_for("mtp.loss_weight")
      .warning(
          "implicit-default", translation.origin(key),
          fmt::format("is not set, and MindFormers has no default, so the multi-token prediction "
                      "loss has the weight {}; set it, or model.num_nextn_predict_layers=0",
                      MtpSettings().loss_weight));
}

void check_other_keys(Translation& translation) {
  translation.require({{"model.multi_latent_attention", true},
                       {"model.normalization", "RMSNorm"},
                       {"model.gated_linear_unit", true},
                       {"model.add_bias_linear", false},
                       {"model.attention_bias", false},
                       {"model.moe_layer_freq", 1},
                       {"model.topk_method", "noaux_tc"}},
                      "model.config");
  translation.ignore({
      {"model.architectures", "model_type selects the model"},
      {"model.use_flash_attention", "attention has one implementation"},
      {"model.moe_grouped_gemm", "experts are always grouped"},
      {"model.mla_qkv_concat", "the latents always share one matrix"},
      {"model.num_key_value_heads", "the kind of attention decides which heads share keys"},
      {"model.moe_router_pre_softmax", "scores are always computed before experts are chosen"},
      {"model.moe_token_drop_policy", "no token is ever dropped"},
      {"model.moe_token_dispatcher_type", "tokens reach their experts in one way, by all-to-all"},
      {"model.qk_clip", "optimizer.qk_clip_enabled decides"},
  });
  translation.ignore_all({"model.apply_rope_fusion", "model.moe_permute_fusion",
                          "model.moe_router_fusion", "model.use_fused_mhc"},
                         kAscendOnly);
}

std::optional<Family> read_family(Translation& translation) {
  const std::string key = "model.model_type";
  Findings& findings = translation.findings_for(config_key("model_type"));
  const Node* name = translation.find(key);
  if (name != nullptr && name->scalar == "deepseek_v3") return Family::deepseek_v3;
  if (name != nullptr && name->scalar == "deepseek_v4") return Family::deepseek_v4;
  findings.error("unsupported", translation.origin(key),
                 "only deepseek_v3 and deepseek_v4 are translated; give any other model natively, "
                 "with model.config=null model.from=NAME");
  return std::nullopt;
}

}  // namespace

void translate_model(Translation& translation) {
  translate_precision(translation);
  const auto family = read_family(translation);
  if (!family) {
    translation.ignore({{"model", "its type is not translated"}});
    return;
  }
  translation.set("model.config", Json::object(), "model");
  const bool is_hybrid = read_attention_kind(translation, *family) == AttentionKind::hybrid;
  translation.set(config_key("model_type"), is_hybrid ? "deepseek_v4_hybrid" : "deepseek_v4_mla",
                  "model.model_type");
  copy_same_names(translation, *family);
  report_initialisation(translation);
  is_hybrid ? translate_hybrid_attention(translation)
            : translate_latent_attention(translation, *family);
  translate_activation(translation, *family);
  translate_experts(translation, *family);
  translate_residuals(translation, *family);
  translate_loss(translation);
  check_other_keys(translation);
  if (is_hybrid) {
    narrow_to_deepseek_v4(translation);
  } else if (*family == Family::deepseek_v3) {
    narrow_to_deepseek_v3(translation);
  }
}

}  // namespace lockstep::mindformers
