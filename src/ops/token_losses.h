#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "ops/backend.h"

namespace lockstep::ops {

/// One row of hidden states that is scored.
struct ScoredRow {
  int64_t row = 0;
  int64_t label = 0;
  int64_t teacher_row = 0;  ///< Unused without a teacher.
};

enum class Gradients : uint8_t { skipped, made };

struct TokenLossOptions {
  /// [any, width]. If defined, the loss is against softmax(teacher[teacher_row] · headᵀ), and the
  /// label serves only the probabilities and hits.
  at::Tensor teacher;
  Gradients gradients = Gradients::made;
  int64_t least_chunks = 1;
};

/// All are fp32, and zero for the rows that were not scored.
struct TokenLosses {
  at::Tensor losses;         ///< [rows]: the cross-entropy.
  at::Tensor probabilities;  ///< [rows]: of the label.
  at::Tensor hits;           ///< [rows]: 1 where the label has the first of the largest logits.
  at::Tensor hidden_grad;    ///< [rows, width]: each row's gradient of its own loss.
};

/// Each row's own loss through a frozen head, so that the caller can weigh rows by the outcome.
/// Logits exist a chunk at a time, and a teacher's are made once for all the rows that share them.
/// hidden [rows, width]; head [vocabulary, width]. It is not part of autograd's graph.
TokenLosses token_losses(const at::Tensor& hidden, const at::Tensor& head,
                         std::vector<ScoredRow> scored, const TokenLossOptions& options,
                         Backend backend = Backend::tuned);

}  // namespace lockstep::ops
