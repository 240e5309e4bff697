#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ops/hyper_connection.h"
#include "ops/rope.h"
#include "ops/routing.h"
#include "plan/range.h"

// A language model in terms of blocks, whatever family it came from.

namespace lockstep {

struct RopeConfig {
  std::vector<float> frequencies;  ///< Radians a position, for each pair of channels.
  double amplitude = 1;
  ops::RopePairs pairing = ops::RopePairs::halves;
};

enum class QkNorm : uint8_t { none, per_head, across_heads };

struct GroupedAttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  QkNorm qk_norm = QkNorm::none;
  std::optional<int64_t> window;  ///< How many keys a query sees, its own included.

  bool operator==(const GroupedAttentionConfig&) const = default;
};

struct LatentAttentionConfig {
  int64_t heads = 0;
  std::optional<int64_t> query_rank;  ///< Unset: queries come straight from the input.
  int64_t kv_rank = 0;
  int64_t plain_width = 0;  ///< The channels of a query or key that RoPE leaves alone.
  int64_t rope_width = 0;
  int64_t value_width = 0;
  std::optional<double> latent_norm_eps;  ///< Unset: the latents have no norm.
  double scale = 1;

  bool operator==(const LatentAttentionConfig&) const = default;
};

struct MlpConfig {
  int64_t inner_width = 0;
  bool has_bias = false;

  bool operator==(const MlpConfig&) const = default;
};

enum class Scoring : uint8_t { softmax, sigmoid, sqrt_softplus };

/// What decides a token's experts. The weights always come from the plain scores.
enum class Selection : uint8_t { scores, biased_scores, token_table };

struct MoeConfig {
  int64_t experts = 0;
  int64_t inner_width = 0;
  int64_t shared_width = 0;  ///< 0: no shared expert.
  ops::ExpertChoice choice;
  Scoring scoring = Scoring::softmax;
  Selection selection = Selection::scores;
  bool normalises_weights = true;
  double weight_scale = 1;

  bool operator==(const MoeConfig&) const = default;
};

/// A low-rank adapter on some parts of one of a layer's weights.
struct AdapterConfig {
  std::string weight;  ///< Within the layer, such as "attention.qkv.weight".
  Range parts;
  std::string name;  ///< Such as "q_proj".
  int64_t rank = 1;
  double scale = 1;
  double b_deviation = 0;  ///< With 0 a fresh adapter changes nothing.

  bool operator==(const AdapterConfig&) const = default;
};

struct LayerConfig {
  std::variant<GroupedAttentionConfig, LatentAttentionConfig> attention;
  std::variant<MlpConfig, MoeConfig> feed_forward;
  // Whether every tensor rank holds the block whole, instead of its declared part.
  bool is_attention_whole = false;
  bool is_mlp_whole = false;
  /// If any layer has one, all other weights of the model are frozen.
  std::vector<AdapterConfig> adapters;

  bool operator==(const LayerConfig&) const = default;
};

struct HyperConfig {
  int64_t streams = 0;
  ops::HyperOptions options;
  bool has_head = false;  ///< Without one the streams end as their mean.
};

struct ModelConfig {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t max_positions = 0;
  double norm_eps = 0;
  double init_deviation = 0;
  bool ties_embeddings = false;
  std::optional<int64_t> padding_token;  ///< Looking it up gives its embedding no gradient.
  double attention_dropout = 0;
  double hidden_dropout = 0;
  std::optional<double> swiglu_limit;
  RopeConfig rope;
  std::optional<HyperConfig> hyper;
  std::vector<LayerConfig> layers;
  std::optional<LayerConfig> mtp_layer;
};

}  // namespace lockstep
