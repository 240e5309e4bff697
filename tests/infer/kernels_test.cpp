#include <gmock/gmock.h>

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
#include <hwy/targets.h>

#include "ops/cached_attention.h"
#include "ops/linear.h"

namespace lockstep::testing {
namespace {

/// With each instruction set that this processor has, in both precisions.
void for_each_kernel(const std::function<void(at::ScalarType)>& body) {
  at::manual_seed(3);
  const c10::InferenceMode inference;
  for (const int64_t disabled : {int64_t{0}, int64_t{HWY_AVX3}, int64_t{HWY_AVX3 | HWY_AVX2}}) {
    hwy::DisableTargets(disabled);
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) body(dtype);
  }
  hwy::DisableTargets(0);
}

bool is_rounding_of(const at::Tensor& found, const at::Tensor& exact) {
  return at::allclose(found.to(at::kDouble), exact, found.dtype() == at::kFloat ? 0 : 1.0 / 256,
                      1e-4);
}

TEST(ThinProduct, MatchesDoublePrecisionAndIgnoresTheOtherRows) {
  for_each_kernel([](at::ScalarType dtype) {
    for (const auto& [rows, in, out] :
         {std::array{1, 1, 1}, {3, 7, 5}, {8, 64, 12}, {23, 83, 1001}}) {
      const at::Tensor x = at::randn({rows, in + 2}).to(dtype).narrow(1, 1, in);
      const ops::Weight weight{at::randn({out, in}).to(dtype)};
      const at::Tensor y = ops::linear(x, weight);
      EXPECT_TRUE(is_rounding_of(y, x.to(at::kDouble).mm(weight.value.to(at::kDouble).t())));
      EXPECT_TRUE(at::equal(ops::linear(x.slice(0, 0, 1), weight), y.slice(0, 0, 1)));
    }
  });
}

TEST(CachedAttention, MatchesDoublePrecision) {
  const auto mask = std::make_shared<const ops::KeyRanges>(
      ops::KeyRanges{.begin = {0, 5, 0, 31, 2}, .end = {1, 21, 0, 70, 9}});
  for_each_kernel([&](at::ScalarType dtype) {
    for (const auto& [sharing, width, value_width] :
         {std::array{1, 5, 3}, {3, 64, 64}, {6, 24, 147}}) {
      const at::Tensor q = at::randn({5, 2 * sharing, width}).to(dtype);
      const at::Tensor k = at::randn({70, 2, width}).to(dtype);
      const at::Tensor v = at::randn({70, 2, value_width}).to(dtype);
      const at::Tensor output = ops::cached_attention(q, k, v, mask, 0.3);
      for (int64_t query = 0; query < 5; ++query) {
        const auto seen = [&, repeats = sharing](const at::Tensor& x) {
          return x.slice(0, mask->begin[query], mask->end[query])
              .to(at::kDouble)
              .repeat_interleave(repeats, 1);
        };
        const at::Tensor logits = 0.3 * (seen(k) * q[query].to(at::kDouble)).sum(2, true);
        EXPECT_TRUE(is_rounding_of(output[query], (logits.softmax(0) * seen(v)).sum(0)));
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::testing
