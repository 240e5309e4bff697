#include "models/families/megatron_args.h"

#include <fmt/format.h>

#include <string>
#include <variant>

#include "base/error.h"
#include "base/json_text.h"

namespace lockstep {
namespace {

Json argument(const Json& args, const char* name, const Json& fallback = nullptr) {
  return args.contains(name) ? args[name] : fallback;
}

Json required_argument(const Json& args, const char* name) {
  if (args.contains(name)) return args[name];
  throw InputError("{}",
                   args.empty() ? "it has no `args`" : fmt::format("its `args` lack {}", name));
}

void require_arguments(const Json& args, const Json& plain) {
  for (const auto& [name, value] : plain.items()) {
    if (!args.contains(name) || args[name] == value) continue;
    throw InputError("its `args` have {}={}, from which no config is derived", name,
                     json_text(args[name]));
  }
}

/// Most of these change the mathematics without leaving a tensor to tell of it.
void require_plain_decoder(const Json& args) {
  for (const char* name : {"swiglu", "normalization", "position_embedding_type"}) {
    required_argument(args, name);
  }
  require_arguments(args, {{"swiglu", true},
                           {"normalization", "RMSNorm"},
                           {"position_embedding_type", "rope"},
                           {"rope_type", "rope"},
                           {"rotary_percent", 1},
                           {"rotary_seq_len_interpolation_factor", nullptr},
                           {"no_rope_freq", nullptr},
                           {"window_size", nullptr},
                           {"multi_latent_attention", false},
                           {"experimental_attention_variant", nullptr},
                           {"attention_output_gate", false},
                           {"softmax_type", "vanilla"},
                           {"softmax_scale", nullptr},
                           {"qk_l2_norm", false},
                           {"use_mup", false},
                           {"add_bias_linear", false},
                           {"activation_func_clamp_value", nullptr},
                           {"glu_linear_offset", 0},
                           {"apply_residual_connection_post_layernorm", false},
                           {"mtp_num_layers", 0}});
}

Json kv_heads_in(const Json& args) {
  const bool is_grouped = argument(args, "group_query_attention") == true;
  return argument(args, is_grouped ? "num_query_groups" : "num_attention_heads");
}

void add_experts_from(const Json& args, Json& config) {
  require_arguments(args, {{"moe_layer_freq", 1},
                           {"moe_router_score_function", "softmax"},
                           {"moe_router_enable_expert_bias", false},
                           {"moe_router_topk_scaling_factor", 1},
                           {"moe_router_num_groups", 1},
                           {"moe_shared_expert_intermediate_size", 0}});
  const Json width = argument(args, "moe_ffn_hidden_size", config["intermediate_size"]);
  config["num_experts_per_tok"] = required_argument(args, "moe_router_topk");
  if (config["model_type"] == "qwen3") {
    config["model_type"] = "qwen3_moe";
    config["num_experts"] = args["num_experts"];
    config["moe_intermediate_size"] = width;
    config["norm_topk_prob"] = argument(args, "moe_router_pre_softmax") != true;
    return;
  }
  require_arguments(args, {{"moe_router_pre_softmax", false}, {"add_qkv_bias", false}});
  config["model_type"] = "mixtral";
  config["num_local_experts"] = args["num_experts"];
  config["intermediate_size"] = width;
}

}  // namespace

Json config_from_megatron_args(const Json& args) {
  require_plain_decoder(args);
  Json config = {{"model_type", "llama"}};
  if (argument(args, "add_qkv_bias") == true) config["model_type"] = "qwen2";
  if (argument(args, "qk_layernorm") == true) config["model_type"] = "qwen3";
  for (const auto& [ours, theirs] : {std::pair{"num_hidden_layers", "num_layers"},
                                     {"hidden_size", "hidden_size"},
                                     {"intermediate_size", "ffn_hidden_size"},
                                     {"num_attention_heads", "num_attention_heads"},
                                     {"head_dim", "kv_channels"},
                                     {"max_position_embeddings", "max_position_embeddings"},
                                     {"rope_theta", "rotary_base"}}) {
    config[ours] = required_argument(args, theirs);
  }
  config["vocab_size"] =
      required_argument(args, args.contains("vocab_size") ? "vocab_size" : "padded_vocab_size");
  config["rms_norm_eps"] =
      required_argument(args, args.contains("norm_epsilon") ? "norm_epsilon" : "layernorm_epsilon");
  config["num_key_value_heads"] = kv_heads_in(args);
  config["tie_word_embeddings"] = argument(args, "untie_embeddings_and_output_weights") != true;
  config["dtype"] = argument(args, "fp16") == true ? "float16" : "float32";
  if (argument(args, "bf16") == true) config["dtype"] = "bfloat16";
  if (argument(args, "use_rope_scaling") == true) {
    // Megatron fixes the other three at Llama 3.1's.
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", argument(args, "rope_scaling_factor", 8.0)},
                              {"low_freq_factor", 1.0},
                              {"high_freq_factor", 4.0},
                              {"original_max_position_embeddings", 8192}};
  }
  if (args.contains("num_experts")) add_experts_from(args, config);
  return config;
}

void check_megatron_args(const Json& args, const ModelConfig& model, const Origin& origin,
                         Findings& findings) {
  const auto compare = [&](const char* name, const Json& saved, const Json& needed) {
    if (saved.is_null() || saved == needed) return;
    findings.error("megatron-args", origin,
                   fmt::format("Megatron saved these weights with {}={}, but this config means {}; "
                               "give the config of the model that was trained",
                               name, json_text(saved), needed.dump()));
  };
  for (const char* name : {"apply_layernorm_1p", "layernorm_zero_centered_gamma"}) {
    compare(name, argument(args, name), model.norms_add_one);
  }
  const auto* grouped = std::get_if<GroupedAttentionConfig>(&model.layers.front().attention);
  if (grouped == nullptr) return;
  compare("num_attention_heads", argument(args, "num_attention_heads"), grouped->heads);
  if (args.contains("group_query_attention")) {
    compare("num_query_groups", kv_heads_in(args), grouped->kv_heads);
  }
  compare("rotary_interleaved", argument(args, "rotary_interleaved"), false);
}

}  // namespace lockstep
