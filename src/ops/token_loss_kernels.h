#pragma once

#include "ops/kernels.h"

// The kernels behind token_losses(), under the rules of kernels.h.

namespace lockstep::ops {

/// What a chunk's logits are scored against.
struct LossTargets {
  at::Tensor labels;         ///< int64 [tokens]
  at::Tensor distributions;  ///< fp32 [any, vocabulary]; undefined to score against the labels
  at::Tensor distribution_of_token;  ///< int64 [tokens]
};

// The columns of `scores`.
constexpr int64_t kLossColumn = 0;
constexpr int64_t kProbabilityColumn = 1;
constexpr int64_t kHitColumn = 2;
constexpr int64_t kScoreColumns = 3;

namespace reference {

/// Of each row, in place.
void softmax_rows(Out logits);
/// Fills `scores`, and replaces the logits by the gradient of each token's loss.
void score_tokens(const LossTargets& targets, Out logits, Out scores);

}  // namespace reference

namespace cpu {

Twin<reference::softmax_rows> softmax_rows;
Twin<reference::score_tokens> score_tokens;

}  // namespace cpu
}  // namespace lockstep::ops
