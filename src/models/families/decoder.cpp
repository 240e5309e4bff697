#include "models/families/decoder.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr int64_t kMostLayers = 10'000;

std::optional<int64_t> read_padding_token(ConfigReader& config, int64_t vocabulary) {
  const std::optional<int64_t> token = config.integer("pad_token_id");
  if (!token) return std::nullopt;
  if (*token >= vocabulary || *token < -vocabulary) {
    config.refuse("pad_token_id",
                  fmt::format("{} is not among the {} tokens of the vocabulary; set "
                              "model.config.pad_token_id to one that is, or to null",
                              *token, vocabulary));
  }
  // As in PyTorch, a negative index counts from the end.
  return *token < 0 ? *token + vocabulary : *token;
}

}  // namespace

ModelConfig read_decoder(ConfigReader& config, const DecoderDefaults& defaults) {
  config.pass_over({"_name_or_path", "architectures", "auto_map", "bos_token_id", "eos_token_id",
                    "is_llama_config", "pretraining_tp", "transformers_version", "use_cache"});
  config.choice("hidden_act", {"silu", defaults.silu_alias});
  ModelConfig model{.vocabulary = config.size("vocab_size"),
                    .width = config.size("hidden_size"),
                    .max_positions = config.size("max_position_embeddings", defaults.max_positions),
                    .norm_eps = config.positive("rms_norm_eps", defaults.norm_eps),
                    .init_deviation = config.positive("initializer_range", 0.02),
                    .ties_embeddings = config.flag("tie_word_embeddings", false),
                    .attention_dropout = config.rate("attention_dropout")};
  model.padding_token = read_padding_token(config, model.vocabulary);
  const int64_t layers = config.size("num_hidden_layers");
  if (layers > kMostLayers) {
    config.refuse("num_hidden_layers",
                  fmt::format("{} is past the limit of {}", layers, kMostLayers));
  }
  model.layers.resize(std::min(layers, kMostLayers));
  return model;
}

GroupedAttentionConfig read_heads(ConfigReader& config, const ModelConfig& model, Json& exported,
                                  std::optional<int64_t> default_head_width) {
  const int64_t heads = config.size("num_attention_heads");
  const int64_t kv_heads = config.size("num_key_value_heads", heads);
  exported["num_key_value_heads"] = kv_heads;
  if (heads % kv_heads != 0) {
    config.refuse("num_key_value_heads",
                  fmt::format("{} query heads cannot share {} key/value heads equally; use a "
                              "divisor of {}",
                              heads, kv_heads, heads));
  }
  const int64_t derived_width = std::max<int64_t>(2, model.width / heads);
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_width = config.size("head_dim", default_head_width.value_or(derived_width))};
}

RopeConfig read_full_rope(ConfigReader& config, const ModelConfig& model,
                          const GroupedAttentionConfig& attention, double default_theta) {
  RopeSettings rope(config, default_theta);
  if (const double share = rope.rotary_share().value_or(1); share != 1) {
    config.refuse("partial_rotary_factor",
                  fmt::format("{} is not implemented for this family; only 1 is", share));
  }
  return rope.read(attention.head_width, "head_dim", model.max_positions);
}

void check_indexer_width(ConfigReader& config, int64_t head_width, const RopeConfig& rope) {
  if (head_width >= rope.width()) return;
  config.refuse("index_head_dim",
                fmt::format("RoPE turns {} channels, but the indexer has {}; use at least {}",
                            rope.width(), head_width, rope.width()));
}

MoeConfig read_experts(ConfigReader& config, std::initializer_list<std::string_view> count_keys,
                       int64_t default_experts, int64_t default_top_k) {
  config.expect("router_jitter_noise", 0);
  config.expect(
      "output_router_logits", false,
      "it would add transformers' balance loss; set it to false, and use moe.balance_loss");
  config.mark_idle("router_aux_loss_coef", "the balance loss is set by moe.balance_loss");
  const MoeConfig moe{.experts = config.size(config.spelling(count_keys), default_experts),
                      .choice = {.top_k = config.size("num_experts_per_tok", default_top_k)}};
  if (moe.choice.top_k > moe.experts) {
    config.refuse("num_experts_per_tok",
                  fmt::format("a token cannot take {} of {} experts; use at most {}",
                              moe.choice.top_k, moe.experts, moe.experts));
  }
  return moe;
}

void read_untrained_mtp(ConfigReader& config) {
  constexpr const char* kReason = "this family's multi-token prediction is only carried along";
  for (const char* key :
       {"num_nextn_predict_layers", "num_mtp_modules", "mtp_transformer_layers"}) {
    if (config.count(key, 0) > 0) config.mark_idle(key, kReason);
  }
  if (config.flag("use_mtp", false)) config.mark_idle("use_mtp", kReason);
}

}  // namespace lockstep
