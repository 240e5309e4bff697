#include "ops/attention.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "ops/compare.h"
#include "ops/memory.h"

namespace lockstep::ops {
namespace {

using Mask = std::shared_ptr<const KeyRanges>;

Mask make_mask(int32_t queries, const std::function<std::pair<int32_t, int32_t>(int32_t)>& range) {
  const auto mask = std::make_shared<KeyRanges>();
  for (int32_t query = 0; query < queries; ++query) {
    const auto [begin, end] = range(query);
    mask->begin.push_back(begin);
    mask->end.push_back(end);
  }
  return mask;
}

Mask causal(int32_t queries, int32_t document) {
  return make_mask(
      queries, [&](int32_t query) { return std::pair(query / document * document, query + 1); });
}

/// [heads, queries, keys], with −∞ where the mask hides a key.
at::Tensor all_logits(const at::Tensor& q, const at::Tensor& k, const AttentionOptions& options) {
  const at::Tensor keys = at::arange(k.size(0));
  const at::Tensor seen = (keys >= at::tensor(options.mask->begin, at::kInt).unsqueeze(1)) &
                          (keys < at::tensor(options.mask->end, at::kInt).unsqueeze(1));
  const at::Tensor repeated = k.repeat_interleave(q.size(1) / k.size(1), 1);
  return (at::einsum("qhd,khd->hqk", {q, repeated}) * options.scale).masked_fill(~seen, -INFINITY);
}

at::Tensor plain_attention(const Tensors& qkv, const AttentionOptions& options,
                           const at::Tensor& factors = at::ones({})) {
  const at::Tensor shares = at::_safe_softmax(all_logits(qkv[0], qkv[1], options), 2) * factors;
  const at::Tensor values = qkv[2].repeat_interleave(qkv[0].size(1) / qkv[2].size(1), 1);
  return at::einsum("hqk,khd->qhd", {shares, values});
}

void expect_attention_matches(const Tensors& qkv, const AttentionOptions& options,
                              const at::Tensor& factors = at::ones({})) {
  expect_matches_formula(
      {qkv,
       {},
       [&](auto& in, auto&, Backend on) {
         return Tensors{attention(in[0], in[1], in[2], options, on).output};
       },
       [&](auto& in, auto&) { return Tensors{plain_attention(in, options, factors)}; }});
}

using Attention = InEachDtype;
TEST_IN_EACH_DTYPE(Attention);

TEST_P(Attention, GroupedHeadsInPackedDocumentsMatch) {
  const Tensors qkv = activation({230, 8, 32}).split_with_sizes({4, 2, 2}, 1);
  expect_attention_matches(qkv, {.mask = causal(230, 150), .scale = 0.2});
}

TEST_P(Attention, OneKeyHeadWithOddUnequalWidthsInAWindowMatches) {
  const Mask window =
      make_mask(140, [](int32_t query) { return std::pair(std::max(0, query - 99), query + 1); });
  expect_attention_matches(
      {activation({140, 3, 23}), activation({140, 1, 23}), activation({140, 1, 5})},
      {.mask = window, .scale = 0.3});
}

TEST_P(Attention, AnyRangesMatchEvenEmptyOnes) {
  auto random = [index = 0]() mutable { return random_bits(4, index++); };
  const Mask mask = make_mask(101, [&](int32_t query) {
    const auto begin = static_cast<int32_t>(random() % 20) + (query % 2 * 250);
    const bool padding = query % 5 == 0 || (query >= 32 && query < 64);
    return std::pair(begin, padding ? begin : begin + static_cast<int32_t>(random() % 30));
  });
  expect_attention_matches(
      {activation({101, 2, 8}), activation({300, 2, 8}), activation({300, 2, 17})}, {.mask = mask});
}

TEST_P(Attention, NoQueriesGiveNoRows) {
  expect_attention_matches({activation({0, 2, 8}), activation({3, 1, 8}), activation({3, 1, 4})},
                           {.mask = causal(0, 1)});
}

/// Dropout's factors [heads, queries, keys], seen through equal logits and one-hot values.
at::Tensor observed_factors(int64_t heads, int64_t keys, const AttentionOptions& options) {
  const at::Tensor q = at::zeros({std::ssize(options.mask->begin), heads, 1});
  const at::Tensor shares =
      attention(q, at::zeros({keys, 1, 1}), at::eye(keys).unsqueeze(1), options).output;
  return (shares.transpose(0, 1) > 0).to(at::kDouble) / (1 - options.dropout.rate);
}

TEST_P(Attention, DropoutUsesTheSameDrawsInBothPassesAndBothKernels) {
  const AttentionOptions options{.mask = causal(110, 200),
                                 .dropout = {0.3, at::empty({110}, at::kLong).random_()},
                                 .first_head = 5};
  const at::Tensor factors = observed_factors(2, 110, options);
  EXPECT_NEAR(factors.sum().item<double>() / (110 * 111), 1, 0.03);
  expect_attention_matches(
      {activation({110, 2, 8}, 0.5), activation({110, 1, 8}), activation({110, 1, 8})}, options,
      factors);
}

TEST(AttentionDropout, DrawsDoNotDependOnWhereADocumentOrAHeadLies) {
  const at::Tensor keys = at::arange(80) * 977;
  const at::Tensor whole =
      observed_factors(4, 80, {.mask = causal(80, 40), .dropout = {0.5, keys}});
  const at::Tensor part = observed_factors(
      2, 40, {.mask = causal(40, 40), .dropout = {0.5, keys.slice(0, 40)}, .first_head = 2});
  EXPECT_TRUE(at::equal(whole.slice(0, 2).slice(1, 40).slice(2, 40), part));
  EXPECT_FALSE(at::equal(part[0], part[1]));
}

TEST(AttentionLogits, TheLargestSeenIsReportedAndDoesNotOverflow) {
  at::manual_seed(1);
  const Tensors qkv = (at::randn({130, 6, 16}) * 8).chunk(3, 1);
  const AttentionOptions options{.mask = causal(130, 200), .scale = 1};
  const AttentionOptions blind{.mask = make_mask(130, [](int32_t) { return std::pair(0, 0); })};
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const AttentionResult result = attention(qkv[0], qkv[1], qkv[2], options, backend);
    EXPECT_TRUE(
        is_close(result.max_logits, all_logits(qkv[0], qkv[1], options).amax({1, 2}), 1e-6));
    EXPECT_TRUE(is_close(result.output, plain_attention(qkv, options), 1e-4));
    EXPECT_FALSE(result.max_logits.requires_grad());
    EXPECT_TRUE(
        attention(qkv[0], qkv[1], qkv[2], blind, backend).max_logits.isneginf().all().item<bool>());
  }
}

TEST(AttentionLogits, NanReachesTheOutput) {
  const at::Tensor ones = at::ones({4, 1, 8});
  const at::Tensor k = ones.clone();
  k[2] = NAN;
  const at::Tensor output = attention(ones, k, ones, {.mask = causal(4, 4)}).output;
  EXPECT_TRUE(at::equal(output.isnan().flatten(1).all(1), at::arange(4) >= 2));
}

TEST(AttentionMemory, GrowsWithTheSequenceAndNotWithItsSquare) {
  const ThreadCount one(1);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const auto peak = [&](int32_t length) {
      const MemoryAccount account(at::kCPU);
      const at::Tensor x = at::ones({length, 1, 4}).requires_grad_();
      run_backward({attention(x, x, x, {.mask = causal(length, length)}, backend).output},
                   {x.detach()});
      return static_cast<double>(account.peak_bytes());
    };
    EXPECT_LT(peak(1024) / peak(512), 2.1);
  }
}

TEST(AttentionMask, ARangePastTheKeysIsRefused) {
  const at::Tensor x = at::ones({4, 1, 8});
  EXPECT_THAT([&] { attention(x, x.slice(0, 1), x.slice(0, 1), {.mask = causal(4, 4)}); },
              testing::ThrowsMessage<Error>(
                  testing::HasSubstr("query 3 sees keys [0, 4), but there are 3")));
  EXPECT_THROW(attention(x, x, x, {}), Error);
}

}  // namespace
}  // namespace lockstep::ops
