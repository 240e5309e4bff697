#include "models/blocks/norm.h"

#include <ATen/ATen.h>

#include "ops/autograd.h"
#include "ops/norm.h"
#include "parallel/collectives.h"

namespace lockstep {

RmsNorm::RmsNorm(const Site& site, int64_t width, double eps) : RmsNorm(site, width, eps, {}) {}

RmsNorm::RmsNorm(const Site& site, const Segment& heads)
    : RmsNorm(site, heads.size(), site.model.norm_eps, {Split::Along::rows, {heads}}) {}

RmsNorm::RmsNorm(const Site& site, int64_t width, double eps, const Split& split)
    : label_(site.scope.full_name("mean_square")),
      eps_(eps),
      adds_one_(site.model.norms_add_one),
      split_(split.along),
      weight_(site.scope.declare({.name = "weight",
                                  .shape = {width},
                                  .init = ConstantInit{{adds_one_ ? 0.0F : 1.0F}},
                                  .storage = Storage::fp32,
                                  .kind = site.kind,
                                  .split = split})) {}

at::Tensor RmsNorm::operator()(const at::Tensor& x, const ForwardContext& context) const {
  if (split_ != Split::Along::nothing) return across_heads(x, context);
  if (adds_one_) return ops::rms_norm_about_one(x, context.weight(weight_), eps_);
  return ops::rms_norm(x, context.weight(weight_), eps_);
}

at::Tensor RmsNorm::across_heads(const at::Tensor& x, const ForwardContext& context) const {
  Group& group = context.along(Axis::tensor);
  const at::Tensor flat = x.flatten(1);
  if (group.size() == 1) return ops::rms_norm(flat, context.weight(weight_), eps_).view_as(x);
  // Every head is on equally many ranks, so the mean of the ranks' means is the mean over all.
  const at::Tensor exact = flat.to(at::kFloat);
  const at::Tensor own_mean = (exact * exact).mean(1, /*keepdim=*/true);
  const at::Tensor mean = sum_over(own_mean, group, label_) / group.size();
  const at::Tensor normed = exact * (mean + eps_).rsqrt() * ops::as_tensor(context.weight(weight_));
  return normed.to(x.scalar_type()).view_as(x);
}

}  // namespace lockstep
