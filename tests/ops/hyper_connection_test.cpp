#include "ops/hyper_connection.h"

#include "ops/compare.h"

namespace lockstep::ops {
namespace {

/// Large enough that a misplaced epsilon shows.
constexpr double kNormEps = 0.1;
constexpr double kMixEps = 0.01;

at::Tensor projected(const at::Tensor& streams, const at::Tensor& projection) {
  return at::linear(at::rms_norm(streams.flatten(1), {projection.size(1)}, {}, kNormEps),
                    projection);
}

at::Tensor read(const at::Tensor& streams, const at::Tensor& logits) {
  return ((logits.sigmoid() + kMixEps).unsqueeze(2) * streams).sum(1);
}

Tensors plain_read(const at::Tensor& streams, const Tensors& weights, int64_t iterations) {
  const int64_t n = streams.size(1);
  Tensors logits = projected(streams, weights[0]).split_with_sizes({n, n, n * n}, 1);
  const Tensors biases = weights[1].split_with_sizes({n, n, n * n});
  for (int64_t part = 0; part < 3; ++part)
    logits[part] = logits[part] * weights[2][part] + biases[part];
  at::Tensor mix = logits[2].unflatten(1, {n, n}).softmax(2) + kMixEps;
  mix = mix / (mix.sum(1, true) + kMixEps);
  for (int64_t iteration = 1; iteration < iterations; ++iteration) {
    mix = mix / (mix.sum(2, true) + kMixEps);
    mix = mix / (mix.sum(1, true) + kMixEps);
  }
  return {read(streams, logits[0]), 2 * logits[1].sigmoid(), mix};
}

using HyperConnection = InEachDtype;
TEST_IN_EACH_DTYPE(HyperConnection);

TEST_P(HyperConnection, ReadMatches) {
  struct Shape {
    int64_t tokens, n, iterations;
  };
  for (const Shape shape : {Shape{131, 4, 20}, {5, 3, 0}, {9, 1, 2}, {0, 2, 1}}) {
    const int64_t rows = shape.n * (2 + shape.n);
    const auto operation = [&](const Tensors& in, const Weights& w, Backend on) {
      const HyperRead result =
          hyper_read(in[0], {w[0], w[1], w[2]}, {kNormEps, kMixEps, shape.iterations}, on);
      return Tensors{result.input, result.write, result.mix};
    };
    expect_matches_formula(
        {{activation({shape.tokens, shape.n, 21})},
         {at::randn({rows, shape.n * 21}) * 0.2, at::randn({rows}),
          at::tensor({0.5F, -1.0F, 1.5F})},
         operation,
         [&](auto& in, auto& w) { return plain_read(in[0], w, shape.iterations); }});
  }
}

TEST_P(HyperConnection, WriteMatches) {
  for (const int64_t tokens : {0, 200}) {
    expect_matches_formula({{activation({tokens, 3, 27}), activation({tokens, 27}),
                             at::rand({tokens, 3}), at::rand({tokens, 3, 3})},
                            {},
                            [](auto& in, auto&, Backend on) {
                              return Tensors{hyper_write(in[0], in[1], in[2], in[3], on)};
                            },
                            [](auto& in, auto&) {
                              return Tensors{at::einsum("tj,td->tjd", {in[2], in[1]}) +
                                             at::einsum("tij,tid->tjd", {in[3], in[0]})};
                            }});
  }
}

TEST_P(HyperConnection, CollapseMatches) {
  expect_matches_formula({{activation({17, 4, 9})},
                          {at::randn({4, 36}) * 0.2, at::randn({4}), at::tensor({0.7F})},
                          [](auto& in, auto& w, Backend on) {
                            return Tensors{
                                hyper_collapse(in[0], {w[0], w[1], w[2]}, {kNormEps, kMixEps}, on)};
                          },
                          [](auto& in, auto& w) {
                            return Tensors{read(in[0], projected(in[0], w[0]) * w[2] + w[1])};
                          }});
}

}  // namespace
}  // namespace lockstep::ops
