#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "ops/backend.h"
#include "ops/weight.h"

namespace lockstep::ops {

struct HeadLossOptions {
  /// The head holds the vocabulary's rows from this one on.
  int64_t first_row = 0;
  /// The whole vocabulary. Chunks are sized from it, so all its holders make the same ones.
  int64_t vocabulary = 0;
  /// Turns each token's log-sum-exp over this rank's rows (fp32 [chunk]) into that over all rows.
  /// Empty when this rank holds all rows.
  std::function<at::Tensor(const at::Tensor&)> merge_log_sum_exp;
  /// The objective is this times the summed loss. Unset: no gradients are made.
  std::optional<double> gradient_scale;
  int64_t least_chunks = 1;
};

struct HeadLoss {
  /// fp64 scalar: the cross-entropy summed over the tokens whose label is one of this rank's rows.
  at::Tensor sum;
  /// This rank's part of the objective's gradient for `hidden`, in its shape and dtype.
  at::Tensor hidden_grad;
};

/// The head, the loss and their gradients in one pass over chunks of tokens, so that all logits
/// never exist at once. It adds to `head.grad` now and is not part of autograd's graph.
/// hidden [tokens, width]; head [rows, width]; labels int64 [tokens] on the host, negative for
/// none.
HeadLoss head_loss(const at::Tensor& hidden, const Weight& head, const at::Tensor& labels,
                   const HeadLossOptions& options, Backend backend = Backend::tuned);

}  // namespace lockstep::ops
