#pragma once

#include <optional>

#include "models/blocks/attention.h"
#include "models/blocks/norm.h"
#include "models/blocks/projection.h"

namespace lockstep {

/// Multi-head latent attention. Each tensor rank makes the latents of its own tokens; these are
/// gathered, and expanded into its own heads.
class LatentAttention final : public Attention {
 public:
  LatentAttention(const Site& site, const LatentAttentionConfig& config);

  at::Tensor forward(const at::Tensor& x, std::vector<Statistic>& statistics,
                     const ForwardContext& context) const override;

 private:
  struct Latents {
    at::Tensor query;
    at::Tensor key_value;
    at::Tensor rope_key;  ///< Shared by all heads.
  };

  Latents gathered_latents(const at::Tensor& x, const ForwardContext& context) const;

  std::string label_;
  LatentAttentionConfig config_;
  Projection latents_;
  std::optional<RmsNorm> q_norm_;
  std::optional<RmsNorm> kv_norm_;
  Projection q_up_;
  Projection kv_up_;
  CausalAttention attention_;
  Projection output_;
};

}  // namespace lockstep
