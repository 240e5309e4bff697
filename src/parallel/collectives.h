#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "comm/group.h"

// Collectives on activations, each with its gradient. The objective is a sum over ranks, so the
// gradient of a value that several ranks hold is the sum of what they compute for it.
// Sums are taken in fp32. The group must outlive the backward pass.

namespace lockstep {

/// Every member's rows, in rank order. Backward: scatter_sum.
at::Tensor gather_rows(const at::Tensor& x, Group& group, const std::string& label);

/// This member's equal part of the rows of the members' sum. Backward: gather_rows.
at::Tensor scatter_sum(const at::Tensor& x, Group& group, const std::string& label);

/// The members' sum. Backward: the same.
at::Tensor sum_over(const at::Tensor& x, Group& group, const std::string& label);

/// Block i of x [members, …] goes to member i, and block i of the result comes from it.
/// Backward: the same.
at::Tensor swap_blocks(const at::Tensor& x, Group& group, const std::string& label);

}  // namespace lockstep
