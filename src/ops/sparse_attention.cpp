#include "ops/sparse_attention.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/shape_only.h"
#include "ops/span.h"

namespace lockstep::ops {
namespace {

SparseAttentionOptions checked_sparse(const AttentionRows& rows, const Weight* sinks,
                                      SparseAttentionOptions options) {
  const auto& [q, k, v, output] = rows;
  const Arguments check("sparse_attention", q);
  check.activation("q", q, {kAny, kAny, kAny});
  check.tensor("k", k, q.scalar_type(), {kAny, kAny, q.size(2)});
  check.tensor("v", v, q.scalar_type(), {k.size(0), k.size(1), kAny});
  check.shared_heads(q, k);
  if (sinks != nullptr) check.weight("sinks", *sinks, at::kFloat, {q.size(1)});
  for (KeySet& set : options.sets) {
    if (set.first_key < 0 || set.block_size < 1) {
      throw Error("sparse_attention: a set cannot start at key {} and have blocks of {}",
                  set.first_key, set.block_size);
    }
    check.ranges(set.ranges.get(), q.size(0), k.size(0) - set.first_key);
    if (!set.blocks.defined()) continue;
    check.tensor("blocks", set.blocks, at::kLong, {q.size(0), k.size(1), kAny});
    set.blocks = set.blocks.contiguous();
  }
  options.dropout = check.dropout(options.dropout, q.size(0));
  return options;
}

at::Tensor sink_logits(const Weight* sinks, const at::Tensor& q) {
  if (sinks != nullptr) return sinks->value;
  return empty_fp32({q.size(1)}, q).fill_(-std::numeric_limits<float>::infinity());
}

/// Of the two products of a forward pass. A backward pass counts as two of these.
double sparse_flops(const AttentionRows& rows, const SparseAttentionOptions& options) {
  int64_t pairs = 0;
  for (int64_t query = 0; query < rows.q.size(0); ++query) pairs += most_keys_seen(options, query);
  return 2.0 * static_cast<double>(pairs * rows.q.size(1) * (rows.q.size(2) + rows.v.size(2)));
}

struct SparseBackward {
  AttentionRows rows;
  at::Tensor log_sum_exp;
  const Weight* sinks;
  SparseAttentionOptions options;
  double flops;
  Backend backend;

  Tensors operator()(const Tensors& output_grads) const {
    const AttentionRows grads{.q = at::empty(rows.q.sizes(), rows.q.options()),
                              .k = empty_fp32(rows.k.sizes(), rows.k).zero_(),
                              .v = empty_fp32(rows.v.sizes(), rows.v).zero_(),
                              .output = output_grads[0].contiguous()};
    const at::Tensor mean_grads = empty_fp32(log_sum_exp.sizes(), log_sum_exp);
    const auto kernel =
        pick(backend, rows.q, cpu::sparse_attention_backward, reference::sparse_attention_backward);
    kernel(rows, options, log_sum_exp, grads, mean_grads);
    count_flops(rows.q, 2 * flops);
    if (sinks != nullptr && sinks->grad.defined()) {
      sinks->grad.sub_((sinks->value - log_sum_exp).exp_().mul_(mean_grads).sum(0));
    }
    const at::ScalarType dtype = rows.q.scalar_type();
    return {grads.q, grads.k.to(dtype), grads.v.to(dtype)};
  }
};

}  // namespace

int64_t most_keys_seen(const SparseAttentionOptions& options, int64_t query) {
  int64_t keys = 0;
  for (const KeySet& set : options.sets) {
    const int64_t range = keys_seen(*set.ranges, {query, 1}).count;
    keys += set.blocks.defined() ? std::min(range, set.blocks.size(2) * set.block_size) : range;
  }
  return keys;
}

at::Tensor sparse_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const Weight* sinks, const SparseAttentionOptions& options,
                            Backend backend) {
  const SparseAttentionOptions ready = checked_sparse({q, k, v}, sinks, options);
  const at::Tensor output = at::empty({q.size(0), q.size(1), v.size(2)}, q.options());
  const AttentionRows rows{q.detach().contiguous(), k.detach().contiguous(),
                           v.detach().contiguous(), output.detach()};
  const at::Tensor log_sum_exp = empty_fp32({q.size(0), q.size(1)}, q);
  const auto kernel = pick(backend, q, cpu::sparse_attention, reference::sparse_attention);
  kernel(rows, sink_logits(sinks, q), ready, log_sum_exp);
  const double flops = sparse_flops(rows, ready);
  count_flops(q, flops);
  return differentiable(
      {q, k, v}, [&] { return Tensors{output}; },
      SparseBackward{rows, log_sum_exp, sinks, ready, flops, backend})[0];
}

}  // namespace lockstep::ops
