#include "ops/experts.h"

#include <c10/core/InferenceMode.h>
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ops/compare.h"
#include "ops/routing.h"
#include "ops/swiglu.h"

namespace lockstep::ops {
namespace {

using testing::ElementsAre;

at::Tensor plain_swiglu_down(const at::Tensor& gate_up, const at::Tensor& down, double limit) {
  const Tensors halves = gate_up.chunk(2, 1);
  return at::linear(at::silu(halves[0].clamp_max(limit)) * halves[1].clamp(-limit, limit), down);
}

std::vector<int64_t> values(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<int64_t>(), tensor.const_data_ptr<int64_t>() + tensor.numel()};
}

using Experts = InEachDtype;
TEST_IN_EACH_DTYPE(Experts);

TEST_P(Experts, SwigluMatches) {
  for (const SwigluOptions& options : {SwigluOptions{}, {1.7}}) {
    for (const int64_t tokens : {0, 500}) {
      expect_matches_formula(
          {{activation({tokens, 2 * 43}, 3)},
           {activation({11, 43})},
           [&](auto& in, auto& w, Backend on) {
             return Tensors{swiglu_down(in[0], w[0], options, on)};
           },
           [&](auto& in, auto& w) {
             return Tensors{plain_swiglu_down(in[0], w[0], options.limit.value_or(INFINITY))};
           }});
    }
  }
}

TEST_P(Experts, SwigluWithAGainAndAnOffsetMatches) {
  const SwigluOptions options{.limit = 1.5, .gate_gain = 1.702, .up_offset = 1};
  expect_matches_formula(
      {{activation({9, 42})},
       {activation({5, 21})},
       [&](auto& in, auto& w, Backend on) {
         return Tensors{swiglu_down(in[0], w[0], options, on)};
       },
       [](auto& in, auto& w) {
         const Tensors halves = in[0].chunk(2, 1);
         const at::Tensor gate = at::where(halves[0] > 1.5, 1.5, halves[0]);
         const at::Tensor up = at::where(halves[1].abs() > 1.5, halves[1].sign() * 1.5, halves[1]);
         return Tensors{at::linear(gate * (gate * 1.702).sigmoid() * (up + 1), w[0])};
       }});
}

TEST(Swiglu, ExtremeGatesAreFiniteAndNanIsKept) {
  const at::Tensor gate_up =
      at::tensor({-1e30F, 1.0F, 1e30F, 1.0F, NAN, 1.0F, 1.0F, NAN}).view({4, 2});
  const Weight down{at::ones({1, 1})};
  for (const double limit : {10.0, double{INFINITY}}) {
    EXPECT_TRUE(at::allclose(swiglu_down(gate_up, down, {.limit = limit}),
                             plain_swiglu_down(gate_up, down.value, limit), 1e-6, 0,
                             /*equal_nan=*/true));
  }
}

TEST_P(Experts, EachExpertRunsOnItsOwnRows) {
  for (const std::vector<int64_t>& counts :
       {std::vector<int64_t>{5, 0, 70, 1, 9, 3, 0}, {0, 0}, {4}}) {
    const int64_t experts = std::ssize(counts);
    const auto formula = [&](const Tensors& in, const Tensors& w) {
      Tensors rows = in[0].split_with_sizes(counts);
      for (int64_t expert = 0; expert < experts; ++expert) {
        const at::Tensor gate_up = at::linear(rows[expert], w[0].chunk(experts)[expert]);
        rows[expert] = plain_swiglu_down(gate_up, w[1].chunk(experts)[expert], INFINITY);
      }
      return Tensors{at::cat(rows)};
    };
    expect_matches_formula(
        {{activation({std::reduce(counts.begin(), counts.end()), 19})},
         {activation({experts * 2 * 10, 19}, 0.3), activation({experts * 19, 10})},
         [&](auto& in, auto& w, Backend on) {
           return Tensors{expert_mlps(in[0], counts, w[0], w[1], {}, on)};
         },
         formula});
  }
}

TEST_P(Experts, WorkerThreadsAcceptInferenceTensors) {
  const std::vector<int64_t> counts(64, 2);
  const Weight gate_up{activation({64 * 2 * 4, 4})};
  const Weight down{activation({64 * 4, 4})};
  const at::Tensor x = activation({128, 4});
  const at::Tensor in_training = expert_mlps(x, counts, gate_up, down, {});
  const c10::InferenceMode inference;
  const auto on_threads = [&](int threads) {
    const ThreadCount count(threads);
    return expert_mlps(x, counts, gate_up, down, {});
  };
  EXPECT_TRUE(at::equal(on_threads(2), on_threads(1)));
  // Inference has a kernel of its own for few rows, which sums in another order.
  EXPECT_TRUE(is_close(on_threads(2), in_training, 1e-6));
}

TEST_P(Experts, SpreadingPermutingAndCombiningMatch) {
  for (const int64_t tokens : {0, 300}) {
    const at::Tensor order = at::randperm(tokens * 3);
    const at::Tensor places = at::randperm(tokens * 3).view({tokens, 3});
    const auto operation = [&](const Tensors& in, const Weights& /*weights*/, Backend on) {
      const at::Tensor moved = places.to(in[0].device());
      const at::Tensor rows =
          permute_rows(spread_to_rows(in[0], moved, on), order.to(moved.device()));
      return Tensors{rows, combine_rows(rows, in[1], moved, on)};
    };
    const auto formula = [&](const Tensors& in, const Tensors& /*weights*/) {
      const at::Tensor rows =
          in[0].repeat_interleave(3, 0).index({places.flatten().argsort()}).index({order});
      return Tensors{rows, (rows.index({places}) * in[1].unsqueeze(2)).sum(1)};
    };
    expect_matches_formula(
        {{activation({tokens, 45}), at::rand({tokens, 3})}, {}, operation, formula});
  }
}

TEST(Routing, TheBestAreChosenAndTiesGoToTheLowestIndex) {
  const at::Tensor scores =
      at::tensor({9.0F, 0.0F, 5.0F, 5.0F, 5.0F, 6.0F, 5.0F, 5.0F}).view({1, 8});
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    EXPECT_THAT(values(choose_experts(scores, {.top_k = 4}, backend)), ElementsAre(0, 5, 2, 3));
    EXPECT_THAT(values(choose_experts(scores, {3, 4, 2}, backend)), ElementsAre(5, 2, 3));
    EXPECT_THAT(values(choose_experts(scores, {2, 8, 2}, backend)), ElementsAre(0, 5));
  }
}

TEST(Routing, BothKernelsAgreeOnManyTiesAndOnNan) {
  at::manual_seed(1);
  const ThreadCount three(3);
  at::Tensor scores = at::randint(-3, 4, {2000, 24}, at::kFloat);
  scores.masked_fill_(at::rand_like(scores) < 0.01, NAN);
  for (const ExpertChoice& choice : {ExpertChoice{1}, {24}, {5, 4, 2}, {3, 24, 3}, {6, 2, 2}}) {
    EXPECT_TRUE(at::equal(choose_experts(scores, choice),
                          choose_experts(scores, choice, Backend::reference)));
  }
}

TEST(Routing, RowsAreInOrderOfExpertThenOfToken) {
  const at::Tensor experts = at::tensor({3, 0, 0, 1, 3, 0}, at::kLong).view({3, 2});
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const ExpertOrder order = order_by_expert(experts, 5, backend);
    EXPECT_THAT(values(order.assignment_of_row), ElementsAre(1, 2, 5, 3, 0, 4));
    EXPECT_THAT(values(order.row_of_assignment), ElementsAre(4, 0, 1, 3, 5, 2));
    EXPECT_THAT(values(order.counts), ElementsAre(3, 1, 0, 2, 0));
    const at::Tensor none = choose_experts(at::empty({0, 4}), {1, 2, 1}, backend);
    EXPECT_THAT(values(order_by_expert(none, 2, backend).counts), ElementsAre(0, 0));
  }
}

TEST(Routing, ImpossibleChoicesAndIndicesAreRefused) {
  EXPECT_THROW(choose_experts(at::zeros({1, 8}), {.top_k = 9}), Error);
  EXPECT_THROW(choose_experts(at::zeros({1, 8}), {1, 3, 1}), Error);
  EXPECT_THROW(choose_experts(at::zeros({1, 8}), {3, 4, 1}), Error);
  EXPECT_THROW(order_by_expert(at::full({1, 1}, 8, at::kLong), 8), Error);
  EXPECT_THROW(spread_to_rows(at::zeros({1, 8}), at::ones({1, 1}, at::kLong)), Error);
  EXPECT_THROW(expert_mlps(at::zeros({3, 2}), {2}, {at::zeros({2, 2})}, {at::zeros({2, 1})}, {}),
               Error);
}

}  // namespace
}  // namespace lockstep::ops
