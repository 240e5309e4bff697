#pragma once

#include <memory>

#include "models/blocks/attention.h"
#include "models/blocks/norm.h"
#include "models/blocks/residual.h"

namespace lockstep {

/// A pre-norm decoder layer on kHidden: attention, then an MLP or a mixture of experts.
class Layer final : public Segmented {
 public:
  Layer(const Site& site, const LayerConfig& config);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  void attend(Flow& flow, const ForwardContext& context) const;
  at::Tensor whole_attention(const at::Tensor& x, std::vector<Statistic>& statistics,
                             const ForwardContext& context) const;

  std::string attention_name_;
  bool is_attention_whole_;
  bool is_mlp_whole_;
  Residual attention_residual_;
  RmsNorm attention_norm_;
  std::unique_ptr<Attention> attention_;
  ops::Activation attention_activation_;
  Residual mlp_residual_;
  RmsNorm mlp_norm_;
  std::unique_ptr<Segmented> feed_forward_;
};

}  // namespace lockstep
