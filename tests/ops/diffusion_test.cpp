#include "ops/diffusion.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "ops/compare.h"

namespace lockstep::ops {
namespace {

using Diffusion = InEachDtype;
TEST_IN_EACH_DTYPE(Diffusion);

/// Enough for several threads, less than a vector, and no tokens.
std::vector<std::vector<int64_t>> activation_shapes() {
  return {{230, 3, 77}, {2, 1, 5}, {0, 2, 8}};
}

at::Tensor for_each_sample(const std::vector<int64_t>& shape) {
  return at::randn({shape[2], shape[1]}).t();
}

TEST_P(Diffusion, ModulatedNormMatches) {
  for (const std::vector<int64_t>& shape : activation_shapes()) {
    SCOPED_TRACE(at::IntArrayRef(shape));
    expect_matches_formula({{activation(shape) + 2, for_each_sample(shape), for_each_sample(shape)},
                            {},
                            [](auto& in, auto& /*w*/, Backend on) {
                              return Tensors{modulated_norm(in[0], in[1], in[2], 0.01, on)};
                            },
                            [](auto& in, auto& /*w*/) {
                              const at::Tensor normed =
                                  at::layer_norm(in[0], {in[0].size(2)}, {}, {}, 0.01);
                              return Tensors{(normed * (1 + in[2])) + in[1]};
                            }});
  }
}

TEST_P(Diffusion, GatedResidualMatches) {
  for (const std::vector<int64_t>& shape : activation_shapes()) {
    SCOPED_TRACE(at::IntArrayRef(shape));
    expect_matches_formula(
        {{activation(shape), activation(shape), for_each_sample(shape)},
         {at::randn({shape[2]})},
         [](auto& in, auto& w, Backend on) {
           return Tensors{gated_residual(in[0], in[1], w[0], in[2], on)};
         },
         [](auto& in, auto& w) { return Tensors{in[0] + (in[2] * (in[1] + w[0]))}; }});
  }
}

TEST_P(Diffusion, BiasedGeluMatches) {
  for (const at::Tensor& x : {activation({700, 77}, 2), activation({5, 3}), activation({0, 8}),
                              activation({19, 6}, 40).t()}) {
    SCOPED_TRACE(x.sizes());
    expect_matches_formula(
        {{x},
         {at::randn({x.size(1)})},
         [](auto& in, auto& w, Backend on) { return Tensors{biased_gelu(in[0], w[0], on)}; },
         [](auto& in, auto& w) { return Tensors{at::gelu(in[0] + w[0], "tanh")}; }});
  }
}

TEST_P(Diffusion, AttentionInputsMatch) {
  for (const auto& [tokens, samples, heads, head_width] :
       {std::array<int64_t, 4>{70, 3, 2, 38}, {1, 1, 1, 2}}) {
    SCOPED_TRACE(tokens);
    const int64_t width = head_width;
    const at::Tensor angles = at::randn({tokens, width / 2});
    expect_matches_formula(
        {{activation({tokens, samples, 3 * heads * width})},
         {at::randn({3 * heads * width}), at::randn({width}), at::randn({width})},
         [&](auto& in, auto& w, Backend on) {
           const at::Device device = in[0].device();
           return attention_inputs(in[0], {w[0], w[1], w[2]}, 0.1, angles.cos().to(device),
                                   angles.sin().to(device), on);
         },
         [&](auto& in, auto& w) {
           const at::Tensor turns = at::complex(angles.cos(), angles.sin()).unsqueeze(1);
           Tensors qkv = (in[0] + w[0]).chunk(3, 2);
           for (at::Tensor& part : qkv) part = part.flatten(1).unflatten(1, {-1, width});
           for (const int part : {0, 1}) {
             const at::Tensor pairs =
                 at::rms_norm(qkv[part], {width}, w[1 + part], 0.1).unflatten(2, {-1, 2});
             qkv[part] =
                 at::view_as_real(at::view_as_complex(pairs.contiguous()) * turns).flatten(2);
           }
           return qkv;
         }});
  }
}

TEST(DiffusionArguments, AGateForOtherSamplesIsRefused) {
  const at::Tensor x = at::zeros({4, 2, 8});
  const Weight bias{at::zeros({8})};
  const auto misuse = [&] { gated_residual(x, x, bias, at::zeros({3, 8})); };
  EXPECT_THAT(misuse,
              testing::ThrowsMessage<Error>(testing::HasSubstr("gate must be Float [2, 8]")));
}

TEST(NormalDraws, AreStandardNormalAndIndependent) {
  constexpr int64_t kCount = 100'003;
  const auto key = [](int index) { return static_cast<int64_t>(random_bits(1, index)); };
  const at::Tensor keys = at::tensor({key(0), key(1), key(2)});
  const at::Tensor draws = normal_draws(keys, kCount).to(at::kDouble);
  const double five_sigma = 5 / std::sqrt(kCount);
  EXPECT_LT(draws.mean(1).abs().max().item<double>(), five_sigma);
  const at::Tensor covariance = draws.mm(draws.t()) / kCount;
  EXPECT_LT((covariance - at::eye(3)).abs().max().item<double>(), 1.5 * five_sigma);
  EXPECT_NEAR(draws.pow(4).mean().item<double>(), 3, 0.1);
}

TEST(NormalDraws, DependOnlyOnTheKeyAndTheColumn) {
  const at::Tensor keys = at::tensor({int64_t{-5}, int64_t{7}, int64_t{1} << 62});
  const at::Tensor draws = normal_draws(keys, 20'001);
  EXPECT_TRUE(is_close(draws, normal_draws(keys, 20'001, Backend::reference), 5e-6));
  EXPECT_TRUE(at::equal(normal_draws(keys.slice(0, 1, 2), 37)[0], draws[1].slice(0, 0, 37)));
  const ThreadCount three(3);
  EXPECT_TRUE(at::equal(normal_draws(keys, 20'001), draws));
}

}  // namespace
}  // namespace lockstep::ops
