#include "models/families/deepseek.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "models/families/decoder.h"
#include "models/families/family.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

constexpr DecoderDefaults kDeepseekDefaults{.max_positions = 4096};

/// Also sets the model's RoPE.
LatentAttentionConfig read_latent_attention(ConfigReader& config, ModelConfig& model,
                                            Json& exported) {
  config.expect("attention_bias", false);
  for (const char* key : {"head_dim", "qk_head_dim", "num_key_value_heads"}) {
    config.mark_idle(key, "in latent attention it follows from the other sizes");
  }
  LatentAttentionConfig attention{.heads = config.size("num_attention_heads"),
                                  .query_rank = config.size_or_none("q_lora_rank", 1536),
                                  .kv_rank = config.size("kv_lora_rank", 512),
                                  .plain_width = config.size("qk_nope_head_dim", 128),
                                  .rope_width = config.size("qk_rope_head_dim", 64),
                                  .value_width = config.size("v_head_dim", 128),
                                  .latent_norm_eps = 1e-6};
  const int64_t key_width = attention.plain_width + attention.rope_width;
  exported["num_key_value_heads"] = attention.heads;
  if (exported.contains("head_dim")) exported["head_dim"] = attention.rope_width;
  if (exported.contains("qk_head_dim")) exported["qk_head_dim"] = key_width;

  RopeSettings rope(config, 10'000);
  model.rope = rope.read(attention.rope_width, "qk_rope_head_dim", model.max_positions);
  if (config.flag("rope_interleave", true)) model.rope.pairing = ops::RopePairs::adjacent;
  attention.scale = rope.logit_factor() / std::sqrt(static_cast<double>(key_width));
  return attention;
}

void read_groups(ConfigReader& config, MoeConfig& moe, int64_t default_groups) {
  ops::ExpertChoice& choice = moe.choice;
  choice.groups = std::max<int64_t>(1, config.count("n_group", default_groups));
  choice.top_groups = config.count("topk_group", 4);
  if (choice.groups == 1) {
    choice.top_groups = 1;
  } else if (moe.experts % choice.groups != 0 || moe.experts < 2 * choice.groups) {
    config.refuse("n_group",
                  fmt::format("cannot divide {} experts into {} equal groups of at least "
                              "two; use 1, or a divisor of {} up to {}",
                              moe.experts, choice.groups, moe.experts, moe.experts / 2));
  } else if (const int64_t least = divide_up(choice.top_k, moe.experts / choice.groups);
             choice.top_groups < least || choice.top_groups > choice.groups) {
    config.refuse(
        "topk_group",
        fmt::format("a token cannot take {} experts from {} of {} groups; use "
                    "{} to {}",
                    choice.top_k, choice.top_groups, choice.groups, least, choice.groups));
  }
}

MoeConfig read_moe(ConfigReader& config, int64_t default_groups) {
  config.expect("moe_layer_freq", 1);
  config.expect("topk_method", "noaux_tc");
  config.pass_over({"ep_size"});
  MoeConfig moe = read_experts(config, {"n_routed_experts", "num_local_experts"}, 256, 8);
  moe.inner_width = config.size("moe_intermediate_size", 2048);
  moe.shared_width = config.count("n_shared_experts", 1) * moe.inner_width;
  moe.scoring = Scoring::sigmoid;
  moe.selection = Selection::biased_scores;
  moe.normalises_weights = config.flag("norm_topk_prob", true);
  moe.weight_scale = config.positive("routed_scaling_factor", 2.5);
  read_groups(config, moe, default_groups);
  return moe;
}

void fill_layers(ConfigReader& config, ModelConfig& model, const LayerConfig& sparse,
                 int64_t default_dense_layers) {
  const LayerConfig dense{sparse.attention, MlpConfig{config.size("intermediate_size", 18'432)}};
  const size_t dense_layers = config.count("first_k_dense_replace", default_dense_layers);
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer] = layer < dense_layers ? dense : sparse;
  }
  const std::string key = config.spelling({"num_nextn_predict_layers", "num_mtp_layers"});
  const int64_t mtp_layers = config.count(key, 1);
  if (mtp_layers > 1) {
    config.refuse(key, fmt::format("{} is not implemented; only 0 and 1 are", mtp_layers));
  }
  if (mtp_layers == 1) model.mtp_layer = model.layers.size() < dense_layers ? dense : sparse;
}

std::optional<HyperConfig> read_hyper_connections(ConfigReader& config, double norm_eps) {
  const HyperConfig hyper{.streams = config.count("hc_mult", 4),
                          .options = {.norm_eps = config.positive("hc_norm_eps", norm_eps),
                                      .mix_eps = config.positive("hc_eps", 1e-6),
                                      .sinkhorn_iterations = config.count("hc_sinkhorn_iters", 20)},
                          .has_head = config.flag("hc_head", false)};
  return hyper.streams > 0 ? std::optional(hyper) : std::nullopt;
}

}  // namespace

ModelConfig read_deepseek_v3(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, kDeepseekDefaults);
  config.expect("scoring_func", "sigmoid");
  const LatentAttentionConfig attention = read_latent_attention(config, model, exported);
  fill_layers(config, model, {attention, read_moe(config, 8)}, 3);
  return model;
}

ModelConfig read_deepseek_v4_mla(ConfigReader& config, Json& exported) {
  ModelConfig model = read_decoder(config, kDeepseekDefaults);
  LatentAttentionConfig attention = read_latent_attention(config, model, exported);
  attention.scale *= config.positive("attention_scale_factor", 1);
  attention.latent_norm_eps = model.norm_eps;
  if (!config.flag("qk_layernorm", true)) attention.latent_norm_eps.reset();
  read_mindformers_layers(config, model, attention);
  return model;
}

Scoring read_scoring(ConfigReader& config, const std::vector<std::string>& names) {
  const std::string name = config.choice("scoring_func", names);
  if (name == "sigmoid") return Scoring::sigmoid;
  return name == "softmax" ? Scoring::softmax : Scoring::sqrt_softplus;
}

void read_mindformers_layers(ConfigReader& config, ModelConfig& model,
                             const AttentionConfig& attention) {
  model.hidden_dropout = config.rate("hidden_dropout");
  model.hyper = read_hyper_connections(config, model.norm_eps);
  if (config.has("swiglu_limit")) model.swiglu.limit = config.positive("swiglu_limit");

  MoeConfig moe = read_moe(config, 1);
  moe.scoring = read_scoring(config, {"sigmoid", "softmax", "sqrtsoftplus"});
  moe.shared_width = config.count("shared_intermediate_size", moe.shared_width);
  if (!config.flag("use_routing_bias", true)) moe.selection = Selection::scores;
  fill_layers(config, model, {attention, moe}, 0);
  read_hash_layers(config, model, 0);
}

void read_hash_layers(ConfigReader& config, ModelConfig& model, int64_t fallback) {
  const int64_t hash_layers = config.count("num_hash_layers", fallback);
  if (hash_layers > std::ssize(model.layers)) {
    config.mark_idle("num_hash_layers",
                     fmt::format("beyond {}, since those are all the layers", model.layers.size()));
  }
  for (int64_t layer = 0; layer < std::min(hash_layers, std::ssize(model.layers)); ++layer) {
    auto* sparse = std::get_if<MoeConfig>(&model.layers[layer].feed_forward);
    if (sparse != nullptr) sparse->selection = Selection::token_table;
  }
}

}  // namespace lockstep
