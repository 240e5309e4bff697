#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "ops/backend.h"
#include "ops/swiglu.h"
#include "ops/weight.h"

// The matrix products behind the operations. None of them checks its arguments.

namespace lockstep::ops {

/// Sizes of consecutive groups of rows. Group g has the gth of a weight's equal blocks of rows.
using RowGroups = std::vector<int64_t>;

/// Each group's rows of x times the transpose of its block.
at::Tensor project(const at::Tensor& x, const RowGroups& groups, const Weight& weight);
at::Tensor project_input_grad(const at::Tensor& y_grad, const RowGroups& groups,
                              const Weight& weight);
/// Adds to `weight.grad`, which must be defined.
void project_weight_grad(const at::Tensor& x, const at::Tensor& y_grad, const RowGroups& groups,
                         const Weight& weight);

/// linear() and swiglu_down() for groups of rows.
at::Tensor grouped_linear(const at::Tensor& x, const RowGroups& groups, const Weight& weight);
at::Tensor grouped_swiglu_down(const at::Tensor& gate_up, const RowGroups& groups,
                               const Weight& down, const SwigluOptions& options, Backend backend);

}  // namespace lockstep::ops
