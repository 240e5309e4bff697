#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ops/hyper_connection.h"
#include "ops/rope.h"
#include "ops/routing.h"
#include "ops/swiglu.h"
#include "plan/range.h"

// A language model in terms of blocks, whatever family it came from.

namespace lockstep {

struct RopeConfig {
  std::vector<float> frequencies;  ///< Radians a position, for each pair of channels.
  double amplitude = 1;
  ops::RopePairs pairing = ops::RopePairs::halves;
  double theta = 0;  ///< The base of the frequencies, before any scaling.

  int64_t width() const { return 2 * std::ssize(frequencies); }
  bool operator==(const RopeConfig&) const = default;
};

enum class QkNorm : uint8_t { none, per_head, across_heads };

/// It has one head for each key/value head.
struct BlockIndexerConfig {
  int64_t head_width = 0;
  int64_t block_size = 0;
  int64_t top_k = 0;
  int64_t local_blocks = 0;  ///< Up to the query's own, these are always among the top_k.

  bool operator==(const BlockIndexerConfig&) const = default;
};

struct GroupedAttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  QkNorm qk_norm = QkNorm::none;
  std::optional<int64_t> window;              ///< How many keys a query sees, its own included.
  std::optional<BlockIndexerConfig> indexer;  ///< A query sees only the blocks that it chooses.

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

struct EntryIndexerConfig {
  int64_t heads = 0;
  int64_t head_width = 0;
  int64_t top_k = 0;

  bool operator==(const EntryIndexerConfig&) const = default;
};

struct CompressorConfig {
  int64_t rate = 0;  ///< Tokens an entry.
  /// With one, windows overlap, and a query sees only the entries that it chooses.
  std::optional<EntryIndexerConfig> indexer;

  bool operator==(const CompressorConfig&) const = default;
};

struct CompressedAttentionConfig {
  int64_t heads = 0;
  int64_t head_width = 0;
  int64_t query_rank = 0;
  int64_t output_groups = 0;
  int64_t output_rank = 0;  ///< Of each group.
  int64_t window = 0;
  RopeConfig rope;  ///< On the last channels of a head.
  std::optional<CompressorConfig> compressor;

  bool operator==(const CompressedAttentionConfig&) const = default;
};

using AttentionConfig =
    std::variant<GroupedAttentionConfig, LatentAttentionConfig, CompressedAttentionConfig>;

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
  AttentionConfig attention;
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

/// A vision tower with its projector, which are only carried along.
struct VisionConfig {
  int64_t layers = 0;
  int64_t elements = 0;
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
  bool norms_add_one = false;  ///< They scale by 1 + weight.
  ops::SwigluOptions swiglu;
  RopeConfig rope;
  std::optional<HyperConfig> hyper;
  std::vector<LayerConfig> layers;
  std::optional<LayerConfig> mtp_layer;
  std::optional<VisionConfig> vision;
};

}  // namespace lockstep
