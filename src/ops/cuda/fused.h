#pragma once

#include <optional>

#include "ops/cuda/documents.h"
#include "ops/kernels.h"
#include "ops/product.h"

// ATen's fused operators, in place of the reference on a GPU. They go through the dispatcher, so
// every build compiles them. Arguments have been checked.

namespace lockstep::ops::cuda {

inline bool serves(Backend backend, const at::Tensor& tensor) {
  return tensor.is_cuda() && backend == Backend::tuned;
}

/// The major compute capability of the GPU that holds the tensor, or 0 if none does.
int generation(const at::Tensor& tensor);

/// The twins of the reference kernels.
void adamw_update(In grad, const AdamwStep& step, Out weight, Out mean, Out variance);
void rms_norm(In x, In weight, double eps, Out y, Out reciprocal);
void rms_norm_backward(In x, In weight, In reciprocal, In y_grad, Out x_grad, Out weight_grad);

/// The mask, if flash attention on a GPU of that generation can do this work.
std::optional<Documents> flash_mask(const AttentionRows& rows, const AttentionOptions& options,
                                    int gpu_generation);
/// ops::attention_output, joined to autograd.
at::Tensor flash_attention(In q, In k, In v, const Documents& documents, double scale);

/// Whether a GPU of that generation has one kernel for x times the blocks of a stacked weight,
/// transposed or not.
bool has_grouped_product(In x, const RowGroups& groups, In weight, int gpu_generation);
/// Each group's rows of x [rows, inner] times its matrix of `blocks` [groups, inner, columns].
at::Tensor grouped_product(In x, const RowGroups& groups, In blocks);

}  // namespace lockstep::ops::cuda
