#include "ops/joint_attention.h"

#include <ATen/ATen.h>

#include <limits>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/shape_only.h"
#include "ops/span.h"

namespace lockstep::ops {
namespace {

/// One source as the kernels take it.
struct JointPart {
  at::Tensor k;  ///< fp32 [kv heads, keys, width]
  at::Tensor v;
  AttentionOptions options;
  double flops = 0;  ///< Of a forward pass.
};

JointPart joint_part(const at::Tensor& q, const KeySource& source, int64_t value_width,
                     double scale) {
  const auto& [k, v, mask] = source;
  const Arguments check("joint_attention", q);
  check.tensor("k", k, q.scalar_type(), {kAny, kAny, q.size(2)});
  check.tensor("v", v, q.scalar_type(), {k.size(0), k.size(1), value_width});
  check.shared_heads(q, k);
  check.ranges(mask.get(), q.size(0), k.size(0));
  return {.k = with_axes_swapped(k, at::kFloat),
          .v = with_axes_swapped(v, at::kFloat),
          .options = {.mask = mask, .scale = scale},
          .flops = 2.0 * pairs_seen(*mask) * q.size(1) * (q.size(2) + value_width)};
}

struct JointResult {
  at::Tensor output;
  at::Tensor log_sum_exp;  ///< fp32 [heads, queries]; −∞ where a query sees no key.
};

JointResult attend_to_part(const at::Tensor& q, const JointPart& part, Backend backend) {
  const JointResult result{at::empty({q.size(0), q.size(1), part.v.size(2)}, q.options()),
                           empty_fp32({q.size(1), q.size(0)}, q)};
  const at::Tensor maxima = empty_fp32(result.log_sum_exp.sizes(), q);
  const auto kernel = pick(backend, q, cpu::attention, reference::attention);
  kernel({q, part.k, part.v, result.output}, part.options, result.log_sum_exp, maxima);
  count_flops(q, part.flops);
  if (!q.is_meta()) {
    result.log_sum_exp.masked_fill_(maxima.isneginf(), -std::numeric_limits<float>::infinity());
  }
  return result;
}

void merge_into(const JointResult& total, const JointResult& more) {
  if (total.output.is_meta()) return;
  // Of a query that has seen nothing so far, both outputs are zeros.
  const at::Tensor share = (more.log_sum_exp - total.log_sum_exp).sigmoid_().nan_to_num_(0);
  total.output.lerp_(more.output, share.t().unsqueeze(2).to(total.output.scalar_type()));
  total.log_sum_exp.copy_(at::logaddexp(total.log_sum_exp, more.log_sum_exp));
}

// Given the joint output and log-sum-exp, the dense backward kernel finds each part's exact share.
Tensors joint_gradients(const at::Tensor& q, const std::vector<JointPart>& parts,
                        const JointResult& result, const at::Tensor& output_grad, Backend backend) {
  const auto kernel = pick(backend, q, cpu::attention_backward, reference::attention_backward);
  Tensors gradients(1);
  for (const JointPart& part : parts) {
    const AttentionRows grads{.q = at::empty(q.sizes(), q.options()),
                              .k = at::zeros(part.k.sizes(), part.k.options()),
                              .v = at::zeros(part.v.sizes(), part.v.options()),
                              .output = output_grad};
    kernel({q, part.k, part.v, result.output}, part.options, result.log_sum_exp, grads);
    count_flops(q, 2 * part.flops);
    gradients[0] = gradients[0].defined() ? gradients[0].add_(grads.q) : grads.q;
    gradients.push_back(with_axes_swapped(grads.k, q.scalar_type()));
    gradients.push_back(with_axes_swapped(grads.v, q.scalar_type()));
  }
  return gradients;
}

}  // namespace

at::Tensor joint_attention(const at::Tensor& q, const std::vector<KeySource>& sources, double scale,
                           Backend backend) {
  const Arguments check("joint_attention", q);
  check.activation("q", q, {kAny, kAny, kAny});
  if (sources.empty()) throw Error("joint_attention: there is no source of keys");
  Tensors inputs{q};
  std::vector<JointPart> parts;
  for (const KeySource& source : sources) {
    parts.push_back(joint_part(q, source, sources.front().v.size(-1), scale));
    inputs.insert(inputs.end(), {source.k, source.v});
  }

  const at::Tensor queries = q.detach().contiguous();
  const JointResult result = attend_to_part(queries, parts.front(), backend);
  for (size_t part = 1; part < parts.size(); ++part) {
    merge_into(result, attend_to_part(queries, parts[part], backend));
  }
  const JointResult kept{result.output.detach(), result.log_sum_exp};
  return differentiable(
      inputs, [&] { return Tensors{result.output}; },
      [queries, parts, kept, backend](const Tensors& grads) {
        return joint_gradients(queries, parts, kept, grads[0].contiguous(), backend);
      })[0];
}

}  // namespace lockstep::ops
