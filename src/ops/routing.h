#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "ops/backend.h"

namespace lockstep::ops {

struct ExpertChoice {
  int64_t top_k = 1;
  /// With several groups, only the `top_groups` whose two best scores sum highest are eligible.
  int64_t groups = 1;
  int64_t top_groups = 1;

  bool operator==(const ExpertChoice&) const = default;
};

/// The best experts for fp32 scores [tokens, experts], as int64 [tokens, top_k], best first.
/// Ties go to the lowest index.
at::Tensor choose_experts(const at::Tensor& scores, const ExpertChoice& choice,
                          Backend backend = Backend::tuned);

/// The tokens × top_k assignments in order of expert, and within an expert in order of token.
struct ExpertOrder {
  at::Tensor assignment_of_row;  ///< int64 [tokens·top_k]: token·top_k + choice
  at::Tensor row_of_assignment;  ///< int64 [tokens, top_k]: the inverse
  at::Tensor counts;             ///< int64 [experts]
};

ExpertOrder order_by_expert(const at::Tensor& experts, int64_t expert_count,
                            Backend backend = Backend::tuned);

/// Copies each token of x [tokens, width] to its rows: [tokens·top_k, width].
at::Tensor spread_to_rows(const at::Tensor& x, const at::Tensor& row_of_assignment,
                          Backend backend = Backend::tuned);

/// Each token's rows summed with fp32 weights [tokens, top_k]: [tokens, width].
at::Tensor combine_rows(const at::Tensor& rows, const at::Tensor& weights,
                        const at::Tensor& row_of_assignment, Backend backend = Backend::tuned);

/// Row i of the result is row order[i] of x [rows, …]. `order` (int64) is a permutation.
at::Tensor permute_rows(const at::Tensor& x, const at::Tensor& order);

}  // namespace lockstep::ops
