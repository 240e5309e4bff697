#include "ops/product.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "ops/cuda/fused.h"
#include "ops/multiply.h"
#include "ops/shape_only.h"
#include "ops/thin_product.h"

namespace lockstep::ops {
namespace {

/// One group's rows of the activations, and its block of the weight.
struct Group {
  int64_t index = 0;
  int64_t first_row = 0;
  int64_t row_count = 0;
  int64_t block_rows = 0;

  at::Tensor rows(const at::Tensor& x) const { return x.narrow(0, first_row, row_count); }
  at::Tensor block(const at::Tensor& weight) const {
    return weight.narrow(0, index * block_rows, block_rows);
  }
};

at::Tensor blocks_of(const Weight& weight, const RowGroups& groups) {
  return weight.value.unflatten(0, {std::ssize(groups), -1});
}

/// Gives whole groups to the threads, largest first. No result depends on who takes which.
void spread_over_threads(std::vector<Group> groups, c10::function_ref<void(const Group&)> body) {
  std::ranges::stable_sort(groups, std::greater{}, &Group::row_count);
  std::atomic<size_t> next = 0;
  at::parallel_for(0, std::ssize(groups), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    // A worker thread does not inherit its caller's autograd modes.
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    for (size_t taken = next++; taken < groups.size(); taken = next++) body(groups[taken]);
  });
}

/// Of shape-only groups the largest shows the scratch, and the others only add work.
void visit_largest_group(const RowGroups& groups, const at::Tensor& weight,
                         c10::function_ref<void(const Group&)> body) {
  const Group largest{.row_count = std::ranges::max(groups),
                      .block_rows = weight.size(0) / std::ssize(groups)};
  if (largest.row_count > 0) body(largest);
  const int64_t other_rows = std::reduce(groups.begin(), groups.end()) - largest.row_count;
  count_flops(weight, 2.0 * other_rows * largest.block_rows * weight.size(1));
}

/// Visits the groups that have rows. One that is a large share of the work gets all the threads.
void for_each_group(const RowGroups& groups, const at::Tensor& weight,
                    c10::function_ref<void(const Group&)> body) {
  if (weight.is_meta()) return visit_largest_group(groups, weight, body);
  const int64_t threads = weight.is_cpu() ? at::get_num_threads() : 1;
  const int64_t total = std::reduce(groups.begin(), groups.end());
  std::vector<Group> small;
  Group group{.block_rows = weight.size(0) / std::ssize(groups)};
  for (const int64_t count : groups) {
    group.row_count = count;
    if (count > 0 && threads > 1 && 2 * count * threads <= total) {
      small.push_back(group);
    } else if (count > 0) {
      body(group);
    }
    group.first_row += count;
    ++group.index;
  }
  spread_over_threads(std::move(small), body);
}

}  // namespace

at::Tensor project(const at::Tensor& x, const RowGroups& groups, const Weight& weight) {
  if (cuda::has_grouped_product(x, groups, weight.value, cuda::generation(x))) {
    return cuda::grouped_product(x, groups, blocks_of(weight, groups).mT());
  }
  at::Tensor y = at::empty({x.size(0), weight.value.size(0) / std::ssize(groups)}, x.options());
  const bool is_decoding = x.is_cpu() && c10::InferenceMode::is_enabled();
  for_each_group(groups, weight.value, [&](const Group& group) {
    if (is_decoding && group.row_count <= cpu::kMostThinRows) {
      cpu::thin_product(group.rows(x).to(at::kFloat).contiguous(), group.block(weight.value),
                        group.rows(y));
    } else {
      multiply({group.rows(x), group.block(weight.value).t()}, group.rows(y));
    }
  });
  return y;
}

at::Tensor project_input_grad(const at::Tensor& y_grad, const RowGroups& groups,
                              const Weight& weight) {
  if (cuda::has_grouped_product(y_grad, groups, weight.value, cuda::generation(y_grad))) {
    return cuda::grouped_product(y_grad, groups, blocks_of(weight, groups));
  }
  at::Tensor x_grad = at::empty({y_grad.size(0), weight.value.size(1)}, y_grad.options());
  for_each_group(groups, weight.value, [&](const Group& group) {
    multiply({group.rows(y_grad), group.block(weight.value)}, group.rows(x_grad));
  });
  return x_grad;
}

// A GPU's grouped product would round the gradient to bf16, so this always takes the groups in
// turn.
void project_weight_grad(const at::Tensor& x, const at::Tensor& y_grad, const RowGroups& groups,
                         const Weight& weight) {
  for_each_group(groups, weight.grad, [&](const Group& group) {
    add_product(group.rows(y_grad).t(), group.rows(x), group.block(weight.grad));
  });
}

}  // namespace lockstep::ops
