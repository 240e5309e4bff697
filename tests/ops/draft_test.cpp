#include <gmock/gmock.h>

#include "ops/compare.h"
#include "ops/joint_attention.h"
#include "ops/token_losses.h"

namespace lockstep::ops {
namespace {

using JointAttention = InEachDtype;
TEST_IN_EACH_DTYPE(JointAttention);

at::Tensor sees(const KeyRanges& mask, int64_t keys) {
  return (at::arange(keys) >= at::tensor(mask.begin, at::kInt).unsqueeze(1)) &
         (at::arange(keys) < at::tensor(mask.end, at::kInt).unsqueeze(1));
}

// The first blocks have no context, and the queries fill more than one tile.
TEST_P(JointAttention, IsOneSoftmaxOverAllSources) {
  constexpr int32_t kQueries = 75;
  constexpr int32_t kContext = 140;
  const auto context = std::make_shared<KeyRanges>();
  const auto block = std::make_shared<KeyRanges>();
  for (int32_t query = 0; query < kQueries; ++query) {
    const int32_t first = query / 5 * 5;
    context->begin.push_back(query < 40 ? 0 : 30);
    context->end.push_back(std::max(0, (2 * first) - 10));
    block->begin.push_back(first);
    block->end.push_back(first + 5);
  }
  expect_matches_formula(
      {{activation({kQueries, 4, 12}), activation({kContext, 2, 12}), activation({kContext, 2, 12}),
        activation({kQueries, 2, 12}), activation({kQueries, 2, 12})},
       {},
       [&](auto& in, auto&, Backend on) {
         return Tensors{
             joint_attention(in[0], {{in[1], in[2], context}, {in[3], in[4], block}}, 0.3, on)};
       },
       [&](auto& in, auto&) {
         const at::Tensor k = at::cat({in[1], in[3]}).repeat_interleave(2, 1);
         const at::Tensor v = at::cat({in[2], in[4]}).repeat_interleave(2, 1);
         const at::Tensor seen = at::cat({sees(*context, kContext), sees(*block, kQueries)}, 1);
         const at::Tensor logits = at::einsum("qhd,khd->hqk", {in[0], k}) * 0.3;
         return Tensors{
             at::einsum("hqk,khd->qhd", {logits.masked_fill(~seen, -INFINITY).softmax(2), v})};
       }});
}

using TokenLoss = InEachDtype;
TEST_IN_EACH_DTYPE(TokenLoss);

void expect_token_losses(const at::Tensor& hidden, const at::Tensor& head,
                         const at::Tensor& teacher, Backend backend) {
  const at::Tensor exact = hidden.to(at::kDouble).requires_grad_();
  const at::Tensor log_shares = exact.mm(head.to(at::kDouble).t()).log_softmax(1);
  const at::Tensor expected = at::zeros({3, hidden.size(0)}, at::kDouble);
  std::vector<ScoredRow> scored;
  for (int64_t row = 1; row < hidden.size(0); row += 2) {
    const int64_t label = row % 3 == 0 ? log_shares[row].argmax().item<int64_t>() : row * 31;
    scored.push_back({row, label, row * 3 % 4});
    const at::Tensor loss = teacher.defined() ? -head.to(at::kDouble)
                                                     .mv(teacher[row * 3 % 4].to(at::kDouble))
                                                     .softmax(0)
                                                     .dot(log_shares[row])
                                              : -log_shares[row][label];
    loss.backward({}, /*retain_graph=*/true);
    expected[0][row] = loss.item();
    expected[1][row] = log_shares[row][label].exp().item();
    expected[2][row] = log_shares[row].argmax().item<int64_t>() == label ? 1 : 0;
  }
  const TokenLosses result =
      token_losses(hidden, head, scored, {.teacher = teacher, .least_chunks = 3}, backend);
  EXPECT_TRUE(is_close(result.losses, expected[0], 1e-5));
  EXPECT_TRUE(is_close(result.probabilities, expected[1], 1e-5));
  EXPECT_TRUE(is_close(result.hits, expected[2], 0));
  EXPECT_TRUE(is_close(result.hidden_grad, exact.grad(), 1e-5));
}

TEST_P(TokenLoss, MatchesAutogradWithAndWithoutATeacher) {
  const at::Tensor hidden = activation({20, 16});
  const at::Tensor head = activation({1031, 16}, 0.5);
  for (const at::Tensor& teacher : {at::Tensor(), activation({4, 16})}) {
    expect_token_losses(hidden, head, teacher, Backend::reference);
    on_each_instruction_set([&] { expect_token_losses(hidden, head, teacher, Backend::tuned); });
  }
}

TEST_P(TokenLoss, OnlyTheFirstOfEqualLogitsIsAHit) {
  const at::Tensor head = at::ones({40, 4}, GetParam());
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const TokenLosses result =
        token_losses(activation({2, 4}), head, {{0, 0}, {1, 5}}, {}, backend);
    EXPECT_TRUE(at::equal(result.hits, at::tensor({1.0F, 0.0F})));
  }
}

}  // namespace
}  // namespace lockstep::ops
