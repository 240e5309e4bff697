#include <ATen/ATen.h>

#include <algorithm>

#include "ops/kernels.h"

namespace lockstep::ops::reference {
namespace {

/// A stable sort sends ties to the lowest index; topk makes no such promise.
at::Tensor best_indices(const at::Tensor& scores, int64_t count) {
  return scores.argsort(/*stable=*/true, 1, /*descending=*/true).narrow(1, 0, count);
}

/// [tokens, top_k, width]
at::Tensor rows_by_token(const at::Tensor& rows, const at::Tensor& row_of_assignment) {
  return rows.index_select(0, row_of_assignment.flatten())
      .view({row_of_assignment.size(0), row_of_assignment.size(1), rows.size(1)})
      .to(at::kFloat);
}

at::Tensor weighted(const at::Tensor& by_token, const at::Tensor& weights) {
  return weights.defined() ? by_token * weights.unsqueeze(2) : by_token;
}

}  // namespace

void choose_experts(In scores, const ExpertChoice& choice, Out experts) {
  if (choice.top_groups == choice.groups) {
    experts.copy_(best_indices(scores, choice.top_k));
    return;
  }
  const int64_t size = scores.size(1) / choice.groups;
  const at::Tensor grouped = scores.unflatten(1, {choice.groups, size});
  const at::Tensor group_scores = std::get<0>(grouped.topk(std::min<int64_t>(2, size))).sum(2);
  const at::Tensor groups = std::get<0>(best_indices(group_scores, choice.top_groups).sort(1));
  const at::Tensor eligible =
      ((groups.unsqueeze(2) * size) + at::arange(size, groups.options())).flatten(1);
  experts.copy_(eligible.gather(1, best_indices(scores.gather(1, eligible), choice.top_k)));
}

void order_by_expert(In experts, const ExpertOrder& order) {
  const at::Tensor flat = experts.flatten();
  order.assignment_of_row.copy_(flat.argsort(/*stable=*/true, 0, /*descending=*/false));
  order.row_of_assignment.flatten().scatter_(0, order.assignment_of_row,
                                             at::arange(flat.size(0), flat.options()));
  order.counts.zero_().scatter_add_(0, flat, at::ones_like(flat));
}

void spread(In x, In weights, In row_of_assignment, Out rows) {
  const at::Tensor copies = x.unsqueeze(1).expand({-1, row_of_assignment.size(1), -1});
  rows.index_copy_(0, row_of_assignment.flatten(),
                   weighted(copies, weights).flatten(0, 1).to(rows.scalar_type()));
}

void combine(In rows, In weights, In row_of_assignment, Out x) {
  x.copy_(weighted(rows_by_token(rows, row_of_assignment), weights).sum(1));
}

void row_products(In rows, In x, In row_of_assignment, Out products) {
  products.copy_((rows_by_token(rows, row_of_assignment) * x.unsqueeze(1)).sum(2));
}

}  // namespace lockstep::ops::reference
