#pragma once

#include <optional>

#include "models/blocks/attention.h"
#include "models/blocks/indexers.h"

namespace lockstep {

/// DeepSeek-V4's attention. One head serves as both key and value; a query sees a window of tokens,
/// any compressed entries, and a sink. Every rank has all the keys, and its own query heads.
class CompressedAttention final : public Attention {
 public:
  CompressedAttention(const Site& site, const CompressedAttentionConfig& config);

  at::Tensor forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                     const ForwardContext& context) const override;

 private:
  /// From [context tokens, this rank's heads, head width] to the local tokens.
  at::Tensor project_output(const at::Tensor& heads, const ForwardContext& context) const;

  std::string label_;
  CompressedAttentionConfig config_;
  Projection latents_;
  RmsNorm q_norm_;
  RmsNorm kv_norm_;
  double norm_eps_;
  Projection q_up_;
  std::optional<Compressor> compressor_;
  std::optional<EntryIndexer> indexer_;
  ParamId sinks_;
  SparseAttention attention_;
  ParamId output_groups_;
  Projection output_;
};

}  // namespace lockstep
