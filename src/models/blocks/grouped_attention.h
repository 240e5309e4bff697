#pragma once

#include <optional>

#include "models/blocks/attention.h"
#include "models/blocks/indexers.h"
#include "models/blocks/norm.h"
#include "models/blocks/projection.h"

namespace lockstep {

/// Grouped-query attention, split by heads. With fewer key/value heads than tensor ranks, each is
/// repeated on the ranks whose queries use it. With an indexer it is block-sparse.
class GroupedAttention final : public Attention {
 public:
  GroupedAttention(const Site& site, const GroupedAttentionConfig& config);

  at::Tensor forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                     const ForwardContext& context) const override;

 private:
  LogitClipRule clip_rule() const;

  std::string label_;
  Segment query_heads_;
  Segment kv_heads_;
  Projection qkv_;
  std::optional<RmsNorm> q_norm_;
  std::optional<RmsNorm> k_norm_;
  CausalAttention attention_;
  Projection output_;
  std::optional<BlockIndexer> indexer_;
  SparseAttention sparse_attention_;
};

}  // namespace lockstep
