#include <ATen/ATen.h>

#include "ops/token_loss_kernels.h"

namespace lockstep::ops::reference {

void softmax_rows(Out logits) { logits.copy_(logits.softmax(1)); }

void score_tokens(const LossTargets& targets, Out logits, Out scores) {
  const at::Tensor labels = targets.labels.unsqueeze(1);
  scores.select(1, kHitColumn).copy_(logits.argmax(1) == targets.labels);
  const at::Tensor log_shares = logits.log_softmax(1);
  scores.select(1, kProbabilityColumn).copy_(log_shares.gather(1, labels).squeeze(1).exp());
  const at::Tensor wanted =
      targets.distributions.defined()
          ? targets.distributions.index_select(0, targets.distribution_of_token)
          : at::zeros_like(logits).scatter_(1, labels, 1);
  scores.select(1, kLossColumn).copy_(-(wanted * log_shares).sum(1));
  logits.copy_(log_shares).exp_().sub_(wanted);
}

}  // namespace lockstep::ops::reference
