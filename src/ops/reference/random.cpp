#include "ops/reference/random.h"

#include <ATen/ATen.h>

#include "base/random.h"
#include "ops/kernels.h"

namespace lockstep::ops::reference {
namespace {

/// ATen's shift of int64 copies the sign bit, so those copies are masked away.
at::Tensor shifted_right(const at::Tensor& bits, int64_t count) {
  return at::bitwise_right_shift(bits, count).bitwise_and_((int64_t{1} << (64 - count)) - 1);
}

at::Tensor times(const at::Tensor& bits, uint64_t factor) {
  return bits * static_cast<int64_t>(factor);
}

}  // namespace

at::Tensor random_bits(const at::Tensor& keys, const at::Tensor& indices) {
  at::Tensor bits = keys + times(indices + 1, kRandomStride);
  bits = times(bits ^ shifted_right(bits, 30), 0xbf58476d1ce4e5b9ULL);
  bits = times(bits ^ shifted_right(bits, 27), 0x94d049bb133111ebULL);
  return bits ^ shifted_right(bits, 31);
}

at::Tensor dropout_factors(const at::Tensor& draws, const Dropout& dropout) {
  const at::Tensor kept = shifted_right(draws, 64 - kDropoutBits) >= dropout_threshold(dropout);
  return kept.to(at::kFloat) * dropout_gain(dropout);
}

void drop(In x, const Dropout& settings, Out y) {
  const at::Tensor columns = at::arange(x.size(1), settings.token_keys.options());
  y.copy_(x * dropout_factors(random_bits(settings.token_keys.unsqueeze(1), columns), settings));
}

}  // namespace lockstep::ops::reference
