#pragma once

#include <string>

#include "models/blocks/block.h"

namespace lockstep {

class RmsNorm {
 public:
  /// Over the last axis, which every tensor rank has whole.
  RmsNorm(const Site& site, int64_t width, double eps);
  /// Over the model's width.
  explicit RmsNorm(const Site& site) : RmsNorm(site, site.model.width, site.model.norm_eps) {}
  /// Over all heads of [tokens, heads, head width] together, though they are split among the ranks.
  RmsNorm(const Site& site, const Segment& heads);

  at::Tensor operator()(const at::Tensor& x, const ForwardContext& context) const;

 private:
  RmsNorm(const Site& site, int64_t width, double eps, const Split& split);
  at::Tensor across_heads(const at::Tensor& x, const ForwardContext& context) const;

  std::string label_;
  double eps_;
  bool adds_one_;
  Split::Along split_;
  ParamId weight_;
};

}  // namespace lockstep
