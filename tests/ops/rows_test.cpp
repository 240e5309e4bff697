#include <gmock/gmock.h>

#include "base/error.h"
#include "base/random.h"
#include "ops/compare.h"
#include "ops/dropout.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/rope.h"

namespace lockstep::ops {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

using Rows = InEachDtype;
TEST_IN_EACH_DTYPE(Rows);

TEST_P(Rows, RmsNormMatches) {
  for (const at::Tensor& x :
       {activation({700, 77}), activation({5, 3}), activation({0, 8}),
        activation({9, 5, 40}).narrow(1, 1, 3).narrow(2, 2, 19), activation({19, 6}).t()}) {
    SCOPED_TRACE(x.sizes());
    expect_matches_formula(
        {{x},
         {at::randn({x.size(-1)})},
         [](auto& in, auto& w, Backend on) { return Tensors{rms_norm(in[0], w[0], 0.01, on)}; },
         [](auto& in, auto& w) { return Tensors{at::rms_norm(in[0], w[0].sizes(), w[0], 0.01)}; }});
  }
}

TEST_P(Rows, RmsNormMatchesAboutOneAndWithoutAWeight) {
  expect_matches_formula({{activation({9, 3, 21})},
                          {at::randn({21})},
                          [](auto& in, auto& w, Backend on) {
                            return Tensors{rms_norm_about_one(in[0], w[0], 0.01, on),
                                           unscaled_rms_norm(in[0], 0.1, on)};
                          },
                          [](auto& in, auto& w) {
                            return Tensors{at::rms_norm(in[0], {21}, w[0] + 1, 0.01),
                                           at::rms_norm(in[0], {21}, {}, 0.1)};
                          }});
}

/// Each pair as a complex number, times e^(i·angle).
at::Tensor rotated_as_complex(const at::Tensor& x, const Rotation& rotation) {
  const int64_t pairs = rotation.cos.size(1);
  const int64_t first = rotation.first_channel;
  const bool halves = rotation.pairing == RopePairs::halves;
  at::Tensor turned = x.narrow(2, first, 2 * pairs);
  turned = halves ? turned.unflatten(2, {2, pairs}).mT() : turned.unflatten(2, {pairs, 2});
  const at::Tensor product = at::complex(turned.select(3, 0), turned.select(3, 1)) *
                             at::complex(rotation.cos, rotation.sin).unsqueeze(1);
  turned = at::stack({at::real(product), at::imag(product)}, halves ? 2 : 3).flatten(2);
  return at::cat({x.slice(2, 0, first), turned, x.slice(2, first + (2 * pairs))}, 2);
}

TEST_P(Rows, RopeMatches) {
  struct Shape {
    int64_t tokens, width, pairs, first_channel;
  };
  for (const Shape shape : {Shape{200, 64, 32, 0}, {7, 45, 19, 4}, {3, 2, 1, 0}, {0, 8, 2, 4}}) {
    for (const RopePairs pairing : {RopePairs::halves, RopePairs::adjacent}) {
      const at::Tensor angles = at::randn({shape.tokens, shape.pairs});
      const Rotation rotation{angles.cos(), angles.sin(), pairing, shape.first_channel};
      const auto operation = [&](auto& in, auto& /*weights*/, Backend on) {
        Rotation moved = rotation;
        moved.cos = rotation.cos.to(in[0].device());
        moved.sin = rotation.sin.to(in[0].device());
        return Tensors{rope(in[0], moved, on)};
      };
      expect_matches_formula(
          {{activation({shape.tokens, 4, shape.width + 1}).narrow(1, 1, 3).slice(2, 1)},
           {},
           operation,
           [&](auto& in, auto&) { return Tensors{rotated_as_complex(in[0], rotation)}; }});
    }
  }
}

TEST_P(Rows, LinearWithBiasMatches) {
  for (const int64_t tokens : {0, 1, 33}) {
    expect_matches_formula(
        {{activation({tokens, 30}).narrow(1, 2, 21)},
         {activation({13, 21}), at::randn({13})},
         [](auto& in, auto& w, Backend) { return Tensors{add_bias(linear(in[0], w[0]), w[1])}; },
         [](auto& in, auto& w) { return Tensors{at::linear(in[0], w[0], w[1])}; }});
  }
}

TEST_P(Rows, EmbeddingGivesZerosForRowsHeldElsewhere) {
  for (const int64_t held : {0, 1, 900}) {
    const at::Tensor ids = at::randint(1000, {400}, at::kLong);
    expect_matches_formula(
        {{},
         {activation({held, 43})},
         [&](auto&, auto& w, Backend on) { return Tensors{embedding(ids, w[0], 50, on)}; },
         [&](auto&, auto& w) {
           return Tensors{at::embedding(at::pad(w[0], {0, 0, 50, 950 - held}), ids)};
         }});
  }
}

TEST_P(Rows, DropoutFollowsEachTokensKey) {
  const Dropout settings{.rate = 0.25, .token_keys = at::empty({90}, at::kLong).random_()};
  const at::Tensor kept = at::empty({90, 37});
  for (int64_t token = 0; token < 90; ++token) {
    const auto key = settings.token_keys[token].item<int64_t>();
    for (int64_t column = 0; column < 37; ++column) {
      kept.accessor<float, 2>()[token][column] = random_bits(key, column) >> 62 != 0 ? 1 : 0;
    }
  }
  expect_matches_formula(
      {{activation({90, 37})},
       {},
       [&](auto& in, auto&, Backend on) { return Tensors{dropout(in[0], settings, on)}; },
       [&](auto& in, auto&) { return Tensors{in[0] * kept / 0.75}; }});
}

TEST(Rounding, Bf16ResultsAreRoundedToNearest) {
  const at::Tensor x = at::ones({1, 1001}, at::kBFloat16);
  const Weight gains{at::linspace(0.5, 3, 1001)};
  EXPECT_TRUE(at::equal(rms_norm(x, gains, 0)[0], gains.value.to(at::kBFloat16)));
}

TEST(Arguments, AMismatchIsNamedWithItsValues) {
  const at::Tensor x = at::zeros({2, 3});
  EXPECT_THAT([&] { ops::linear(x, {at::zeros({4, 5})}); },
              ThrowsMessage<Error>(HasSubstr(
                  "linear: weight must be Float [any, 3] on cpu, but is Float [4, 5] on cpu")));
  EXPECT_THAT([&] { ops::linear(x, {at::zeros({4, 3}), at::zeros({3, 4}).t()}); },
              ThrowsMessage<Error>(HasSubstr("weight.grad must be contiguous")));
  EXPECT_THAT([&] { rms_norm(x.to(at::kDouble), {at::ones({3})}, 0); },
              ThrowsMessage<Error>(HasSubstr("x must be Float or BFloat16")));
  EXPECT_THAT([&] { rope(x.unsqueeze(1), {at::ones({2, 2}), at::ones({2, 2})}); },
              ThrowsMessage<Error>(HasSubstr("channels [0, 4) do not lie in a head of width 3")));
  EXPECT_THAT([&] { dropout(x, {.rate = 1}); }, ThrowsMessage<Error>(HasSubstr("[0, 1)")));
  EXPECT_THAT([&] { dropout(x, {.rate = 0.5}); }, ThrowsMessage<Error>(HasSubstr("token_keys")));
}

}  // namespace
}  // namespace lockstep::ops
