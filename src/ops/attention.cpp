#include "ops/attention.h"

#include <ATen/ATen.h>

#include <limits>

#include "ops/arguments.h"
#include "ops/attention_output.h"
#include "ops/autograd.h"
#include "ops/cuda/fused.h"
#include "ops/kernels.h"
#include "ops/shape_only.h"
#include "ops/span.h"

namespace lockstep::ops {
namespace {

AttentionOptions checked(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                         AttentionOptions options) {
  const Arguments check("attention", q);
  check.activation("q", q, {kAny, kAny, kAny});
  check.tensor("k", k, q.scalar_type(), {kAny, kAny, q.size(2)});
  check.tensor("v", v, q.scalar_type(), {k.size(0), k.size(1), kAny});
  check.shared_heads(q, k);
  check.ranges(options.mask.get(), q.size(0), k.size(0));
  options.dropout = check.dropout(options.dropout, q.size(0));
  return options;
}

/// Keys and values are kept in their own dtype, and widened for each pass.
AttentionRows widened(const AttentionRows& rows) {
  return {rows.q, rows.k.to(at::kFloat), rows.v.to(at::kFloat), rows.output};
}

/// Of the two products of a forward pass. A backward pass counts as two of these.
double forward_flops(const AttentionRows& rows, const KeyRanges& mask) {
  return 2.0 * pairs_seen(mask) * rows.q.size(1) * (rows.q.size(2) + rows.v.size(2));
}

Tensors input_grads(const AttentionRows& kept, const AttentionOptions& options,
                    const at::Tensor& log_sum_exp, const at::Tensor& output_grad, Backend backend) {
  const AttentionRows rows = widened(kept);
  const AttentionRows grads{.q = at::empty(rows.q.sizes(), rows.q.options()),
                            .k = at::zeros(rows.k.sizes(), rows.k.options()),
                            .v = at::zeros(rows.v.sizes(), rows.v.options()),
                            .output = output_grad.contiguous()};
  const auto kernel = pick(backend, rows.q, cpu::attention_backward, reference::attention_backward);
  kernel(rows, options, log_sum_exp, grads);
  count_flops(rows.q, 2 * forward_flops(rows, *options.mask));
  const at::ScalarType dtype = rows.q.scalar_type();
  return {grads.q, with_axes_swapped(grads.k, dtype), with_axes_swapped(grads.v, dtype)};
}

}  // namespace

AttentionResult attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                          const AttentionOptions& options, Backend backend) {
  const AttentionOptions ready = checked(q, k, v, options);
  const int64_t queries = q.size(0);
  const int64_t heads = q.size(1);
  const at::Tensor output = at::empty({queries, heads, v.size(2)}, q.options());
  const AttentionRows rows{.q = q.detach().contiguous(),
                           .k = with_axes_swapped(k, k.scalar_type()),
                           .v = with_axes_swapped(v, v.scalar_type()),
                           .output = output.detach()};
  const at::Tensor log_sum_exp = empty_fp32({heads, queries}, q);
  const at::Tensor maxima = empty_fp32({heads, queries}, q);
  pick(backend, q, cpu::attention, reference::attention)(widened(rows), ready, log_sum_exp, maxima);
  count_flops(q, forward_flops(rows, *ready.mask));

  const Tensors joined = differentiable(
      {q, k, v}, [&] { return Tensors{output}; },
      [rows, ready, log_sum_exp, backend](const Tensors& grads) {
        return input_grads(rows, ready, log_sum_exp, grads[0], backend);
      });
  constexpr float kNoLogit = -std::numeric_limits<float>::infinity();
  return {
      .output = joined[0],
      .max_logits = queries > 0 ? maxima.amax(1) : at::full({heads}, kNoLogit, maxima.options())};
}

at::Tensor attention_output(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                            const AttentionOptions& options, Backend backend) {
  if (cuda::serves(backend, q)) {
    const AttentionOptions ready = checked(q, k, v, options);
    if (const auto documents = cuda::flash_mask({q, k, v}, ready, cuda::generation(q))) {
      return cuda::flash_attention(q, k, v, *documents, ready.scale);
    }
  }
  return attention(q, k, v, options, backend).output;
}

}  // namespace lockstep::ops
