#pragma once

#include <string>

#include "models/blocks/compressor.h"
#include "ops/sparse_attention.h"

// An indexer chooses which keys each query attends to. The loss gives it no gradient, so it is
// frozen. Every tensor rank holds it whole and chooses for its own tokens; the choices are
// gathered.

namespace lockstep {

/// MiniMax-M3's: for each key/value head, the blocks of tokens that hold the best keys.
class BlockIndexer {
 public:
  BlockIndexer(const Site& site, const BlockIndexerConfig& config, int64_t kv_heads);

  /// From the local tokens, what the context tokens see with the given key/value heads.
  ops::KeySet operator()(const at::Tensor& x, Range kv_heads, const ForwardContext& context) const;

 private:
  std::string label_;
  BlockIndexerConfig config_;
  int64_t heads_;
  Projection qk_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
};

/// DeepSeek-V4's: the best compressed entries, for all heads together.
class EntryIndexer {
 public:
  EntryIndexer(const Site& site, const CompressedAttentionConfig& attention,
               const CompressorConfig& compressor, const EntryIndexerConfig& config);

  /// From the local tokens and their query latents: int64 [context tokens, 1, chosen entries].
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& query_latents,
                        const EntryLayout& layout, const ForwardContext& context) const;

 private:
  std::string label_;
  EntryIndexerConfig config_;
  RopeConfig rope_;
  Compressor compressor_;
  Projection q_up_;
  Projection head_weights_;
};

}  // namespace lockstep
