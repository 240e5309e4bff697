#include "ops/routing.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"

namespace lockstep::ops {
namespace {

void check_choice(int64_t experts, const ExpertChoice& choice) {
  if (choice.groups < 1 || experts % choice.groups != 0) {
    throw Error("choose_experts: {} experts do not form {} equal groups", experts, choice.groups);
  }
  if (choice.top_groups < 1 || choice.top_groups > choice.groups) {
    throw Error("choose_experts: cannot keep {} of {} groups", choice.top_groups, choice.groups);
  }
  const int64_t eligible = experts / choice.groups * choice.top_groups;
  if (choice.top_k < 1 || choice.top_k > eligible) {
    throw Error("choose_experts: cannot choose {} of {} eligible experts", choice.top_k, eligible);
  }
}

at::Tensor spread(const at::Tensor& x, const at::Tensor& weights, const at::Tensor& places,
                  Backend backend) {
  at::Tensor rows = at::empty({places.numel(), x.size(1)}, x.options());
  pick(backend, x, cpu::spread, reference::spread)(x.contiguous(), weights, places, rows);
  return rows;
}

at::Tensor combine(const at::Tensor& rows, const at::Tensor& weights, const at::Tensor& places,
                   Backend backend) {
  at::Tensor x = at::empty({places.size(0), rows.size(1)}, rows.options());
  pick(backend, rows, cpu::combine, reference::combine)(rows.contiguous(), weights, places, x);
  return x;
}

}  // namespace

at::Tensor choose_experts(const at::Tensor& scores, const ExpertChoice& choice, Backend backend) {
  Arguments("choose_experts", scores).tensor("scores", scores, at::kFloat, {kAny, kAny});
  check_choice(scores.size(1), choice);
  at::Tensor experts = at::empty({scores.size(0), choice.top_k}, scores.options().dtype(at::kLong));
  const auto kernel = pick(backend, scores, cpu::choose_experts, reference::choose_experts);
  kernel(scores.detach().contiguous(), choice, experts);
  return experts;
}

ExpertOrder order_by_expert(const at::Tensor& experts, int64_t expert_count, Backend backend) {
  Arguments("order_by_expert", experts).indices("experts", experts, {kAny, kAny}, expert_count);
  ExpertOrder order{.assignment_of_row = at::empty({experts.numel()}, experts.options()),
                    .row_of_assignment = at::empty(experts.sizes(), experts.options()),
                    .counts = at::empty({expert_count}, experts.options())};
  const auto kernel = pick(backend, experts, cpu::order_by_expert, reference::order_by_expert);
  kernel(experts.contiguous(), order);
  return order;
}

at::Tensor spread_to_rows(const at::Tensor& x, const at::Tensor& row_of_assignment,
                          Backend backend) {
  const Arguments check("spread_to_rows", x);
  check.activation("x", x, {kAny, kAny});
  check.indices("row_of_assignment", row_of_assignment, {x.size(0), kAny},
                row_of_assignment.numel());
  const at::Tensor places = row_of_assignment.contiguous();
  return differentiable(
      x, [&] { return spread(x, {}, places, backend); },
      [places, backend](const at::Tensor& grad) { return combine(grad, {}, places, backend); });
}

at::Tensor combine_rows(const at::Tensor& rows, const at::Tensor& weights,
                        const at::Tensor& row_of_assignment, Backend backend) {
  const Arguments check("combine_rows", rows);
  check.tensor("weights", weights, at::kFloat, {kAny, kAny});
  check.activation("rows", rows, {weights.numel(), kAny});
  check.indices("row_of_assignment", row_of_assignment, weights.sizes(), weights.numel());
  const at::Tensor values = rows.detach().contiguous();
  const at::Tensor shares = weights.detach().contiguous();
  const at::Tensor places = row_of_assignment.contiguous();
  const auto backward = [values, shares, places, backend](const Tensors& grads) {
    const at::Tensor grad = grads[0].contiguous();
    const at::Tensor shares_grad = empty_fp32(shares.sizes(), shares);
    const auto kernel = pick(backend, grad, cpu::row_products, reference::row_products);
    kernel(values, grad, places, shares_grad);
    return Tensors{spread(grad, shares, places, backend), shares_grad};
  };
  const auto forward = [&] { return Tensors{combine(values, shares, places, backend)}; };
  return differentiable({rows, weights}, forward, backward)[0];
}

at::Tensor permute_rows(const at::Tensor& x, const at::Tensor& order) {
  Arguments("permute_rows", x).indices("order", order, {x.size(0)}, x.size(0));
  const auto forward = [&] {
    at::Tensor y = at::empty(x.sizes(), x.options());
    if (!x.is_meta()) at::index_select_out(y, x.detach(), 0, order);
    return y;
  };
  return differentiable(x, forward, [order](const at::Tensor& grad) {
    at::Tensor x_grad = at::empty(grad.sizes(), grad.options());
    if (!grad.is_meta()) x_grad.index_copy_(0, order, grad);
    return x_grad;
  });
}

}  // namespace lockstep::ops
