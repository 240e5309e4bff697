#include "models/blocks/final_norm.h"

#include <ATen/ATen.h>

namespace lockstep {
namespace {

std::optional<StreamMixer> learned_collapse(const Site& site) {
  const std::optional<HyperConfig>& hyper = site.model.hyper;
  if (!hyper || !hyper->has_head) return std::nullopt;
  return StreamMixer(site, *hyper, std::vector<float>(hyper->streams), {0});
}

}  // namespace

FinalNorm::FinalNorm(const Site& site)
    : collapse_(learned_collapse(site.child("collapse"))), norm_(site.child("norm")) {}

void FinalNorm::forward(int /*segment*/, Flow& flow, const ForwardContext& context) const {
  at::Tensor& hidden = flow.bundle.at(kHidden);
  if (collapse_) {
    hidden = ops::hyper_collapse(hidden, collapse_->weights(context), collapse_->options());
  } else if (hidden.dim() == 3) {
    hidden = hidden.mean(1);
  }
  hidden = norm_(hidden, context);
}

}  // namespace lockstep
