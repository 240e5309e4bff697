// The operators that ATen has only for CUDA, for the simulated device. Each refuses what the real
// one refuses or would misread, and computes the rest by the plainest means.

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <array>
#include <limits>
#include <optional>
#include <tuple>

#include "ops/cuda/fused.h"

/// The linker takes this in place of the library's. An H100 has every fused operator.
int lockstep::ops::cuda::generation(const at::Tensor& tensor) { return tensor.is_cuda() ? 9 : 0; }

namespace lockstep::testing {
namespace {

using at::Tensor;
using Maybe = const std::optional<Tensor>&;
using Side = std::optional<int64_t>;

/// Variable-length attention over [tokens, heads, width]. Its own tensors are fp64, heads first.
class DenseAttention {
 public:
  struct Mask {
    Tensor bounds;
    int64_t longest = 0;
    bool is_causal = false;
    Side keys_before;
    Side keys_after;
  };

  DenseAttention(const Tensor& queries, const Tensor& keys, const Tensor& values, const Mask& mask,
                 double scale)
      : q(read(queries)),
        k(read(keys).repeat_interleave(queries.size(1) / keys.size(1), 0)),
        v(read(values).repeat_interleave(queries.size(1) / keys.size(1), 0)) {
    TORCH_CHECK(q.sizes() == k.sizes() && q.sizes() == v.sizes());
    logits = (q.bmm(k.mT()) * scale)
                 .masked_fill_(~is_seen(mask, q.size(1)), -std::numeric_limits<double>::infinity());
  }

  static Tensor read(const Tensor& x) {
    TORCH_CHECK(x.is_cuda() && x.dtype() == at::kBFloat16 && x.dim() == 3 && x.stride(2) == 1);
    TORCH_CHECK(x.size(2) % 8 == 0 && x.size(2) <= 256);
    TORCH_CHECK(x.storage_offset() % 8 == 0 && x.stride(0) % 8 == 0 && x.stride(1) % 8 == 0);
    return x.to(at::kCPU, at::kDouble).transpose(0, 1);
  }

  /// Sums the heads that share one of `like`.
  static Tensor written(const Tensor& x, const Tensor& like) {
    return x.unflatten(0, {like.size(1), -1})
        .sum(1)
        .transpose(0, 1)
        .contiguous()
        .to(like.options());
  }

  Tensor q;
  Tensor k;
  Tensor v;
  Tensor logits;

 private:
  static Tensor is_seen(const Mask& mask, int64_t tokens) {
    TORCH_CHECK(mask.bounds.is_cuda() && mask.bounds.dtype() == at::kInt);
    const Tensor lengths = mask.bounds.cpu().diff();
    TORCH_CHECK(lengths.max().item<int64_t>() <= mask.longest);
    const Tensor document = at::repeat_interleave(lengths);
    const Tensor ahead = at::arange(tokens) - at::arange(tokens).unsqueeze(1);
    return (document == document.unsqueeze(1)) & (ahead >= -mask.keys_before.value_or(tokens)) &
           (ahead <= (mask.is_causal ? 0 : mask.keys_after.value_or(tokens)));
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> flash_forward(
    const Tensor& q, const Tensor& k, const Tensor& v, Maybe bounds, Maybe key_bounds,
    int64_t longest, int64_t longest_keys, double dropout, bool is_causal, bool /*debugs*/,
    std::optional<double> scale, Side before, Side after, Maybe /*used_keys*/, Maybe /*slopes*/,
    Maybe /*pages*/, Side /*splits*/) {
  const at::DisableRecordFunctionGuard unwatched;
  TORCH_CHECK(bounds->equal(*key_bounds) && longest == longest_keys && dropout == 0);
  const DenseAttention pass(q, k, v, {*bounds, longest, is_causal, before, after}, scale.value());
  const Tensor unused = at::empty({0}, q.options());
  return {DenseAttention::written(pass.logits.softmax(2).bmm(pass.v), q),
          pass.logits.logsumexp(2).to(q.device(), at::kFloat), unused, unused.clone(),
          unused.clone()};
}

std::tuple<Tensor, Tensor, Tensor> flash_backward(
    const Tensor& output_grad, const Tensor& q, const Tensor& k, const Tensor& v,
    const Tensor& output, const Tensor& log_sum_exp, const Tensor& bounds,
    const Tensor& /*key_bounds*/, int64_t longest, int64_t /*longest_keys*/, double /*dropout*/,
    bool is_causal, const Tensor& /*random_state*/, const Tensor& /*unused*/,
    std::optional<double> scale, Side before, Side after) {
  const at::DisableRecordFunctionGuard unwatched;
  TORCH_CHECK(at::globalContext().deterministicAlgorithms(), "the sums' order would change");
  const DenseAttention pass(q, k, v, {bounds, longest, is_causal, before, after}, scale.value());
  const Tensor grad = DenseAttention::read(output_grad);
  const Tensor shares = (pass.logits - log_sum_exp.cpu().unsqueeze(2)).exp();
  const Tensor mean = (grad * DenseAttention::read(output)).sum(2, /*keepdim=*/true);
  const Tensor products_grad = shares * (grad.bmm(pass.v.mT()) - mean) * *scale;
  return {DenseAttention::written(products_grad.bmm(pass.k), q),
          DenseAttention::written(products_grad.mT().bmm(pass.q), k),
          DenseAttention::written(shares.mT().bmm(grad), v)};
}

std::tuple<Tensor, Tensor> norm_backward(const Tensor& y_grad, const Tensor& x,
                                         at::IntArrayRef shape, const Tensor& reciprocal,
                                         Maybe weight, std::array<bool, 2> is_wanted) {
  TORCH_CHECK(y_grad.is_contiguous() && reciprocal.is_contiguous() && weight->sizes() == shape);
  TORCH_CHECK(y_grad.dtype() == x.dtype() && weight->dtype() == x.dtype());
  TORCH_CHECK(reciprocal.dtype() == at::kFloat);
  const Tensor normed = x * reciprocal;
  const Tensor grad = y_grad * *weight;
  return {(grad - (normed * (grad * normed).mean(-1, /*keepdim=*/true))) * reciprocal,
          is_wanted[1] ? (y_grad * normed).flatten(0, -2).sum(0) : Tensor()};
}

Tensor& widening_product(const Tensor& addend, const Tensor& left, const Tensor& right,
                         at::ScalarType dtype, const at::Scalar& beta, const at::Scalar& alpha,
                         Tensor& out) {
  TORCH_CHECK(left.dtype() == at::kBFloat16 && right.dtype() == at::kBFloat16);
  TORCH_CHECK(dtype == at::kFloat && out.dtype() == dtype && addend.dtype() == dtype);
  return at::addmm_out(out, addend, left.to(dtype), right.to(dtype), beta, alpha);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("_flash_attention_forward", &flash_forward);
  library.impl("_flash_attention_backward", &flash_backward);
  library.impl("_fused_rms_norm_backward", &norm_backward);
  library.impl("addmm.dtype_out", &widening_product);
}

}  // namespace lockstep::testing
