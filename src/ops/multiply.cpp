#include "ops/multiply.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "ops/arguments.h"
#include "ops/blocked_product.h"
#include "ops/shape_only.h"

namespace lockstep::ops {
namespace {

bool is_onednn_kept_from_bf16() {
  constexpr std::array<std::string_view, 7> kWithoutBf16{
      "SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"};
  const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA");
  return limit != nullptr && std::ranges::count(kWithoutBf16, std::string_view(limit)) > 0;
}

bool cpu_multiplies_bf16() {
  constexpr int64_t kTargets = HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_NEON_BF16;
  static const bool supported =
      (hwy::SupportedTargets() & kTargets) != 0 && !is_onednn_kept_from_bf16();
  return supported;
}

/// On AMD's processors MKL takes a generic path, which packs slowly and never uses AVX-512.
bool is_blas_generic() {
#ifdef __x86_64__
  return at::hasMKL() && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// ATen adds to its output, so that must hold the addend. Returns the factor for it.
double place_addend(const Product& product, const at::Tensor& out) {
  if (!product.addend.defined()) return 0;
  if (!product.addend.is_same(out)) out.copy_(product.addend);
  return product.beta;
}

void multiply_in_aten(const Product& product, at::Tensor out) {
  if (out.is_meta()) return;
  const double beta = place_addend(product, out);
  if (out.dtype() != product.left.dtype()) {
    at::addmm_out(out, out, product.left, product.right, at::kFloat, beta, product.alpha);
  } else if (out.dim() == 2) {
    out.addmm_(product.left, product.right, beta, product.alpha);
  } else {
    out.baddbmm_(product.left, product.right, beta, product.alpha);
  }
}

at::Tensor with_a_unit_stride(const at::Tensor& factor) {
  return factor.stride(-1) == 1 || factor.stride(-2) == 1 ? factor : factor.contiguous();
}

bool is_fp32_by_rows(const at::Tensor& x) {
  return !x.defined() || (x.dtype() == at::kFloat && x.stride(-1) == 1);
}

void multiply_in_blocks(Product product, const at::Tensor& out) {
  product.left = with_a_unit_stride(product.left);
  product.right = with_a_unit_stride(product.right);
  at::Tensor sums = out;
  if (!is_fp32_by_rows(out) || !is_fp32_by_rows(product.addend)) {
    sums = empty_fp32(out.sizes(), out);
    if (product.addend.defined()) product.addend = sums.copy_(product.addend);
  }
  if (out.is_meta()) return;
  cpu::blocked_product(product, sums);
  if (!sums.is_same(out)) out.copy_(sums);
}

bool is_faster_in_blocks(const Product& product, const at::Tensor& out) {
  if (product.left.dtype() == at::kFloat) {
    return is_blas_generic() || product.symmetry == Symmetry::symmetric;
  }
  return out.dtype() == at::kFloat || !cpu_multiplies_bf16();
}

}  // namespace

void multiply(const Product& product, const at::Tensor& out) {
  const int64_t depth = product.left.size(-1);
  count_flops(out, 2.0 * out.numel() * depth);
  if (out.numel() == 0) return;
  if (depth == 0) {
    const double beta = place_addend(product, out);
    beta == 0 ? out.zero_() : out.mul_(beta);
  } else if (is_for_cpu(out) && is_faster_in_blocks(product, out)) {
    multiply_in_blocks(product, out);
  } else {
    multiply_in_aten(product, out);
  }
}

at::Tensor batched_product(const Product& product) {
  const auto& [left, right, alpha, addend, beta, symmetry] = product;
  const Arguments check("batched_product", left);
  check.activation("left", left, {kAny, kAny, kAny});
  const int64_t columns = symmetry == Symmetry::symmetric ? left.size(1) : kAny;
  check.tensor("right", right, left.scalar_type(), {left.size(0), left.size(2), columns});
  const c10::NoGradGuard no_grad;
  at::Tensor out = at::empty({left.size(0), left.size(1), right.size(2)}, left.options());
  if (addend.defined()) check.tensor("addend", addend, left.scalar_type(), out.sizes());
  multiply(product, out);
  return out;
}

}  // namespace lockstep::ops
