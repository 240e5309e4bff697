#pragma once

#include <ATen/core/Tensor.h>

#include "plan/param.h"

namespace lockstep {

/// Some rows of a contiguous matrix, as a view [repeats, count, columns].
inline at::Tensor view_rows(const at::Tensor& matrix, const StridedRows& rows) {
  const int64_t columns = matrix.size(1);
  return matrix.slice(0, rows.first)
      .as_strided({rows.repeats, rows.count, columns}, {rows.stride * columns, columns, 1});
}

}  // namespace lockstep
