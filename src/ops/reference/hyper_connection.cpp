#include <ATen/ATen.h>

#include <ranges>
#include <vector>

#include "ops/kernels.h"

namespace lockstep::ops::reference {
namespace {

struct Normalisation {
  int64_t axis = 0;
  at::Tensor divisor;
  at::Tensor result;
};

/// By column, then by row and column in turn.
std::vector<Normalisation> normalise(const at::Tensor& probabilities, const SinkhornSteps& steps) {
  std::vector<Normalisation> history;
  at::Tensor mix = probabilities + steps.eps;
  for (int64_t step = 0; step < (2 * steps.iterations) - 1; ++step) {
    const int64_t axis = step % 2 == 0 ? 1 : 2;
    const at::Tensor divisor = mix.sum(axis, /*keepdim=*/true) + steps.eps;
    mix = mix / divisor;
    history.push_back({axis, divisor, mix});
  }
  return history;
}

}  // namespace

void sinkhorn(In logits, const SinkhornSteps& steps, Out mix) {
  mix.copy_(normalise(logits.softmax(2), steps).back().result);
}

void sinkhorn_backward(In logits, const SinkhornSteps& steps, In mix_grad, Out logits_grad) {
  const at::Tensor probabilities = logits.softmax(2);
  const std::vector<Normalisation> history = normalise(probabilities, steps);
  at::Tensor grad = mix_grad;
  for (const Normalisation& step : std::views::reverse(history)) {
    grad = (grad - (grad * step.result).sum(step.axis, /*keepdim=*/true)) / step.divisor;
  }
  logits_grad.copy_(probabilities * (grad - (grad * probabilities).sum(2, /*keepdim=*/true)));
}

void mix_streams(const StreamTerms& terms, Out mixed) {
  const at::Tensor sum = at::bmm(terms.mix.mT(), terms.streams.to(at::kFloat));
  if (terms.output.defined()) sum.addcmul_(terms.write.unsqueeze(2), terms.output.unsqueeze(1));
  mixed.copy_(sum);
}

void mix_streams_backward(const StreamTerms& terms, In mixed_grad, const StreamTerms& grads) {
  const at::Tensor grad = mixed_grad.to(at::kFloat);
  grads.streams.copy_(at::bmm(terms.mix, grad));
  grads.mix.copy_(at::bmm(terms.streams.to(at::kFloat), grad.mT()));
  if (!terms.output.defined()) return;
  grads.output.copy_((grad * terms.write.unsqueeze(2)).sum(1));
  grads.write.copy_((grad * terms.output.unsqueeze(1)).sum(2));
}

}  // namespace lockstep::ops::reference
