#include "ops/hyper_connection.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "ops/arguments.h"
#include "ops/autograd.h"
#include "ops/kernels.h"
#include "ops/product.h"

namespace lockstep::ops {
namespace {

at::Tensor dense(const at::Tensor& x) { return x.defined() ? x.detach().contiguous() : x; }

at::Tensor room_for(const at::Tensor& x) {
  return x.defined() ? at::empty(x.sizes(), x.options()) : x;
}

/// projection · rms(flattened streams), as fp32 [tokens, rows]. The norm is one factor a token, so
/// it is applied to the few results, and the normed streams never exist.
at::Tensor normed_projection(const at::Tensor& streams, const Weight& projection, double eps) {
  const at::Tensor input = dense(streams);
  const RowGroups all_rows{input.size(0)};
  const at::Tensor wide = input.flatten(1).to(at::kFloat);
  const auto width = static_cast<double>(wide.size(1));
  const at::Tensor norm = at::linalg_vector_norm(wide, 2, 1, /*keepdim=*/true);
  const at::Tensor reciprocal = ((norm * norm / width) + eps).rsqrt();
  const at::Tensor result = project(wide, all_rows, projection).mul_(reciprocal);

  const auto backward = [input, all_rows, width, reciprocal, projected = result.detach(),
                         &projection](const at::Tensor& grad) {
    const at::Tensor flat = input.flatten(1).to(at::kFloat);
    const at::Tensor scaled = grad * reciprocal;
    if (projection.grad.defined()) project_weight_grad(flat, scaled, all_rows, projection);
    const at::Tensor through_norm = (scaled * projected).sum(1, /*keepdim=*/true) * reciprocal;
    const at::Tensor flat_grad = project_input_grad(scaled, all_rows, projection);
    flat_grad.addcmul_(flat, through_norm, -1 / width);
    return flat_grad.view(input.sizes()).to(input.scalar_type());
  };
  return differentiable(streams, [&] { return at::Tensor(result); }, backward);
}

at::Tensor sinkhorn(const at::Tensor& logits, const HyperOptions& options, Backend backend) {
  const at::Tensor input = dense(logits);
  const SinkhornSteps steps{std::max<int64_t>(1, options.sinkhorn_iterations), options.mix_eps};
  const auto forward = [&] {
    at::Tensor mix = room_for(input);
    pick(backend, input, cpu::sinkhorn, reference::sinkhorn)(input, steps, mix);
    return mix;
  };
  return differentiable(logits, forward, [input, steps, backend](const at::Tensor& grad) {
    at::Tensor input_grad = room_for(input);
    const auto kernel = pick(backend, input, cpu::sinkhorn_backward, reference::sinkhorn_backward);
    kernel(input, steps, grad.contiguous(), input_grad);
    return input_grad;
  });
}

at::Tensor mix_streams(const StreamTerms& given, Backend backend) {
  const StreamTerms terms{dense(given.streams), dense(given.mix), dense(given.output),
                          dense(given.write)};
  const auto forward = [&] {
    const at::Tensor& streams = terms.streams;
    const at::Tensor mixed =
        at::empty({streams.size(0), terms.mix.size(2), streams.size(2)}, streams.options());
    pick(backend, mixed, cpu::mix_streams, reference::mix_streams)(terms, mixed);
    return Tensors{mixed};
  };
  const auto backward = [terms, backend](const Tensors& mixed_grad) {
    const StreamTerms grads{room_for(terms.streams), room_for(terms.mix), room_for(terms.output),
                            room_for(terms.write)};
    const auto kernel =
        pick(backend, terms.mix, cpu::mix_streams_backward, reference::mix_streams_backward);
    kernel(terms, mixed_grad[0].contiguous(), grads);
    return Tensors{grads.streams, grads.mix, grads.output, grads.write};
  };
  return differentiable({given.streams, given.mix, given.output, given.write}, forward,
                        backward)[0];
}

/// The projection's results in consecutive parts, each times its scale and plus its bias.
Tensors gate_logits(const Arguments& check, const at::Tensor& streams, const HyperWeights& weights,
                    const HyperOptions& options, at::IntArrayRef part_sizes) {
  const int64_t rows = c10::sum_integers(part_sizes);
  check.weight("projection", weights.projection, at::kFloat,
               {rows, streams.size(1) * streams.size(2)});
  check.weight("bias", weights.bias, at::kFloat, {rows});
  check.weight("scale", weights.scale, at::kFloat, {std::ssize(part_sizes)});
  const at::Tensor scale = as_tensor(weights.scale);
  Tensors scales;
  for (int64_t part = 0; part < scale.size(0); ++part) {
    scales.push_back(scale.narrow(0, part, 1).expand({part_sizes[part]}));
  }
  const at::Tensor projected = normed_projection(streams, weights.projection, options.norm_eps);
  return ((projected * at::cat(scales)) + as_tensor(weights.bias)).split_with_sizes(part_sizes, 1);
}

at::Tensor read_streams(const at::Tensor& streams, const at::Tensor& logits,
                        const HyperOptions& options, Backend backend) {
  const at::Tensor shares = logits.sigmoid() + options.mix_eps;
  return mix_streams({.streams = streams, .mix = shares.unsqueeze(2)}, backend).squeeze(1);
}

}  // namespace

HyperRead hyper_read(const at::Tensor& streams, const HyperWeights& weights,
                     const HyperOptions& options, Backend backend) {
  const Arguments check("hyper_read", streams);
  check.activation("streams", streams, {kAny, kAny, kAny});
  const int64_t n = streams.size(1);
  const Tensors logits = gate_logits(check, streams, weights, options, {n, n, n * n});
  return {.input = read_streams(streams, logits[0], options, backend),
          .write = logits[1].sigmoid() * 2,
          .mix = sinkhorn(logits[2].unflatten(1, {n, n}), options, backend)};
}

at::Tensor hyper_write(const at::Tensor& streams, const at::Tensor& output, const at::Tensor& write,
                       const at::Tensor& mix, Backend backend) {
  const Arguments check("hyper_write", streams);
  check.activation("streams", streams, {kAny, kAny, kAny});
  const int64_t tokens = streams.size(0);
  const int64_t n = streams.size(1);
  check.tensor("output", output, streams.scalar_type(), {tokens, streams.size(2)});
  check.tensor("write", write, at::kFloat, {tokens, n});
  check.tensor("mix", mix, at::kFloat, {tokens, n, n});
  return mix_streams({streams, mix, output, write}, backend);
}

at::Tensor hyper_collapse(const at::Tensor& streams, const HyperWeights& weights,
                          const HyperOptions& options, Backend backend) {
  const Arguments check("hyper_collapse", streams);
  check.activation("streams", streams, {kAny, kAny, kAny});
  const Tensors logits = gate_logits(check, streams, weights, options, {streams.size(1)});
  return read_streams(streams, logits[0], options, backend);
}

}  // namespace lockstep::ops
