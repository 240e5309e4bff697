#include <ATen/ATen.h>

#include <numeric>

#include "ops/cuda/fused.h"
#include "ops/upload.h"

namespace lockstep::ops::cuda {
namespace {

constexpr int64_t kVectorBytes = 16;

bool has_aligned_rows(In matrix) {
  return matrix.is_contiguous() && matrix.size(1) * matrix.element_size() % kVectorBytes == 0 &&
         reinterpret_cast<uintptr_t>(matrix.const_data_ptr()) % kVectorBytes == 0;
}

}  // namespace

bool has_grouped_product(In x, const RowGroups& groups, In weight, int gpu_generation) {
  // Elsewhere ATen reads the offsets back and loops, which is slower than looping here.
  if (gpu_generation != 9 && gpu_generation != 10) return false;
  constexpr int64_t kTooManyGroups = 1024;
  const int64_t count = std::ssize(groups);
  if (count < 2 || count >= kTooManyGroups || x.dtype() != at::kBFloat16) return false;
  const int64_t block_rows = weight.size(0) / count;
  return x.numel() > 0 && weight.numel() > 0 && has_aligned_rows(x) && has_aligned_rows(weight) &&
         block_rows * weight.element_size() % kVectorBytes == 0;
}

at::Tensor grouped_product(In x, const RowGroups& groups, In blocks) {
  const at::Tensor ends = at::empty({std::ssize(groups)}, at::kInt);
  std::partial_sum(groups.begin(), groups.end(), ends.data_ptr<int32_t>());
  return at::_grouped_mm(x, blocks, upload(ends, x.device()));
}

}  // namespace lockstep::ops::cuda
