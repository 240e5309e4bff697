#include "ops/sparse_attention.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/error.h"
#include "ops/block_choice.h"
#include "ops/block_diagonal.h"
#include "ops/compare.h"
#include "ops/memory.h"
#include "ops/pooling.h"

namespace lockstep::ops {
namespace {

/// Causal within documents of `document` keys, with no keys for every `padded`th query.
std::shared_ptr<const KeyRanges> in_documents(int32_t queries, int32_t document, int32_t padded) {
  const auto ranges = std::make_shared<KeyRanges>();
  for (int32_t query = 0; query < queries; ++query) {
    ranges->begin.push_back(query / document * document);
    ranges->end.push_back((query + 1) % padded == 0 ? ranges->begin.back() : query + 1);
  }
  return ranges;
}

/// Distinct blocks of which some are negative, and some past any range.
at::Tensor any_blocks(int64_t queries, int64_t kv_heads, int64_t count, int64_t among) {
  return at::rand({queries, kv_heads, among}).argsort(int64_t{2}).narrow(2, 0, count) - 1;
}

/// bool [kv heads, queries, keys], key by key.
at::Tensor listed_keys(const std::vector<KeySet>& sets, const at::Tensor& q, const at::Tensor& k) {
  at::Tensor seen = at::zeros({k.size(1), q.size(0), k.size(0)}, at::kBool);
  for (const KeySet& set : sets) {
    const at::Tensor keys = at::arange(k.size(0)) - set.first_key;
    const at::Tensor begin = at::tensor(set.ranges->begin, at::kInt).unsqueeze(1);
    at::Tensor in_set =
        (keys >= begin) & (keys < at::tensor(set.ranges->end, at::kInt).unsqueeze(1));
    if (set.blocks.defined()) {
      const at::Tensor block = (keys - begin).floor_divide(set.block_size).unsqueeze(2);
      in_set = in_set & (block == set.blocks.transpose(0, 1).unsqueeze(2)).any(3);
    }
    seen |= in_set;
  }
  return seen;
}

void expect_sparse_matches(const Tensors& qkv, const Tensors& sinks,
                           const SparseAttentionOptions& options,
                           const at::Tensor& factors = at::ones({})) {
  const int64_t group = qkv[0].size(1) / qkv[1].size(1);
  const at::Tensor seen = listed_keys(options.sets, qkv[0], qkv[1]).repeat_interleave(group, 0);
  const auto formula = [&](const Tensors& in, const Tensors& weights) {
    at::Tensor logits = at::einsum("qhd,khd->hqk", {in[0], in[1].repeat_interleave(group, 1)});
    logits = (logits * options.scale).masked_fill(~seen, -INFINITY);
    for (const at::Tensor& sink : weights) {
      logits = at::cat({logits, sink.view({-1, 1, 1}).expand({-1, logits.size(1), 1})}, 2);
    }
    const at::Tensor shares = at::_safe_softmax(logits, 2).narrow(2, 0, in[1].size(0)) * factors;
    return Tensors{at::einsum("hqk,khd->qhd", {shares, in[2].repeat_interleave(group, 1)})};
  };
  expect_matches_formula({qkv, sinks,
                          [&](auto& in, auto& weights, Backend on) {
                            SparseAttentionOptions there = options;
                            for (KeySet& set : there.sets) {
                              if (set.blocks.defined()) set.blocks = set.blocks.to(in[0].device());
                            }
                            const Weight* sink = weights.empty() ? nullptr : weights.data();
                            return Tensors{sparse_attention(in[0], in[1], in[2], sink, there, on)};
                          },
                          formula});
}

using SparseOps = InEachDtype;
TEST_IN_EACH_DTYPE(SparseOps);

TEST_P(SparseOps, ChosenBlocksOfPackedDocumentsMatch) {
  const KeySet set{in_documents(200, 170, 9), 0, any_blocks(200, 2, 5, 8), 29};
  expect_sparse_matches(activation({200, 10, 12}).split_with_sizes({6, 2, 2}, 1), {},
                        {.sets = {set}, .scale = 0.3});
}

TEST_P(SparseOps, AWindowEntriesAndSinksShareOneSoftmax) {
  const KeySet entries{in_documents(40, 25, 7), 40, any_blocks(40, 1, 4, 20)};
  expect_sparse_matches({activation({40, 35, 19}), activation({80, 1, 19}), activation({80, 1, 5})},
                        {at::randn({35})},
                        {.sets = {{in_documents(40, 6, 7)}, entries}, .scale = 0.2});
}

/// Dropout's factors [heads, queries, keys], seen through equal logits and one-hot values.
at::Tensor sparse_factors(int64_t queries, int64_t keys, const SparseAttentionOptions& options) {
  const at::Tensor shares = sparse_attention(at::zeros({queries, 2, 1}), at::zeros({keys, 1, 1}),
                                             at::eye(keys).unsqueeze(1), nullptr, options);
  return (shares.transpose(0, 1) > 0).to(at::kDouble) / (1 - options.dropout.rate);
}

TEST_P(SparseOps, DropoutDrawsAsDenseAttentionDoesAndAnewForEachSet) {
  const auto ranges = in_documents(30, 20, 99);
  const Dropout dropout{0.3, at::empty({30}, at::kLong).random_()};
  const SparseAttentionOptions options{{{ranges}, {ranges, 30}}, 1, dropout, 5};
  const at::Tensor factors = sparse_factors(30, 60, options);
  const at::Tensor dense = attention(at::zeros({30, 2, 1}), at::zeros({30, 1, 1}),
                                     at::eye(30).unsqueeze(1), {ranges, 1, dropout, 5})
                               .output.transpose(0, 1);
  EXPECT_TRUE(at::equal(factors.narrow(2, 0, 30) > 0, dense > 0));
  EXPECT_FALSE(at::equal(factors.narrow(2, 30, 30) > 0, dense > 0));
  expect_sparse_matches(
      {activation({30, 2, 8}, 0.5), activation({60, 1, 8}), activation({60, 1, 8})}, {}, options,
      factors);
}

/// One query and one chooser at a time, from the scores [queries, choosers, keys].
ChosenBlocks chosen_one_by_one(const at::Tensor& scores, const BlockChoice& choice) {
  ChosenBlocks chosen{at::full({scores.size(0), scores.size(1), choice.top_k}, -1, at::kLong),
                      at::zeros({scores.size(0), scores.size(1), choice.top_k + 1})};
  for (int64_t query = 0; query < scores.size(0); ++query) {
    const at::Tensor seen =
        scores[query].slice(1, choice.ranges->begin[query], choice.ranges->end[query]);
    if (seen.numel() == 0) continue;
    const at::Tensor best = at::max_pool1d(seen, choice.block_size, {}, 0, 1, /*ceil_mode=*/true);
    best.slice(1, std::max<int64_t>(0, best.size(1) - choice.last_blocks)).fill_(INFINITY);
    const auto [sorted, order] = best.sort(/*stable=*/true, 1, /*descending=*/true);
    chosen.blocks[query].slice(1, 0, best.size(1)).copy_(order.slice(1, 0, choice.top_k));
    chosen.scores[query].slice(1, 0, best.size(1)).copy_(sorted.slice(1, 0, choice.top_k + 1));
  }
  chosen.scores.nan_to_num_(0, 0, 0);
  return chosen;
}

// Small whole numbers make every sum exact, and ties common.
TEST_P(SparseOps, TheBestBlocksAreChosenAndTiesGoToTheLowest) {
  const at::Tensor q = activation({150, 3, 5}).round();
  const at::Tensor k = activation({150, 5}).round();
  const at::Tensor weights = activation({150, 3}).round();
  const at::Tensor products = at::matmul(q.to(at::kFloat), k.to(at::kFloat).t());
  const at::Tensor joint = (products.relu() * weights.unsqueeze(2)).sum(1, /*keepdim=*/true);
  const auto ranges = in_documents(150, 110, 11);
  const ThreadCount three(3);
  for (const BlockChoice& choice : {BlockChoice{ranges, 7, 4, 2}, {ranges, 1, 9}}) {
    for (const at::Tensor& given : {weights, at::Tensor()}) {
      const ChosenBlocks expected = chosen_one_by_one(given.defined() ? joint : products, choice);
      for (const Backend backend : {Backend::tuned, Backend::reference}) {
        const ChosenBlocks actual = choose_blocks(q, k, given, choice, backend);
        EXPECT_TRUE(at::equal(actual.blocks, expected.blocks));
        EXPECT_TRUE(at::equal(actual.scores, expected.scores));
      }
    }
  }
}

TEST_P(SparseOps, PooledWindowsMatchWithAndWithoutOverlap) {
  constexpr int64_t kWidth = 21;
  const auto windows = std::make_shared<const PoolWindows>(
      PoolWindows{{0}, {3, true}, {6, true}, {}, {11}, {14, true}, {17}, {}});
  const auto formula = [&](const Tensors& in, const Tensors& bias) {
    const Tensors halves = in[0].chunk(2, 1);
    Tensors entries;
    for (const auto& [first, follows] : *windows) {
      const auto slots = [&](const at::Tensor& x, const at::Tensor& addend) {
        at::Tensor own = (x.narrow(0, first, 3) + addend).narrow(1, -kWidth, kWidth);
        if (!follows || x.size(1) == kWidth) return own;
        return at::cat({(x.narrow(0, first - 3, 3) + addend).narrow(1, 0, kWidth), own});
      };
      entries.push_back(
          first < 0
              ? in[0].new_zeros({kWidth})
              : (slots(halves[1], bias[0]).softmax(0) * slots(halves[0], at::zeros({}))).sum(0));
    }
    return Tensors{at::stack(entries)};
  };
  for (const int64_t channels : {kWidth, 2 * kWidth}) {
    expect_matches_formula({{activation({22, 2 * channels})},
                            {at::randn({3, channels})},
                            [&](auto& in, auto& bias, Backend on) {
                              return Tensors{pool_windows(in[0], bias[0], kWidth, windows, on)};
                            },
                            formula});
  }
}

TEST_P(SparseOps, ABlockDiagonalProductMatches) {
  expect_matches_formula(
      {{activation({13, 3, 7})},
       {activation({15, 7})},
       [](auto& in, auto& w, Backend) { return Tensors{block_diagonal_linear(in[0], w[0])}; },
       [](auto& in, auto& w) {
         return Tensors{at::linear(in[0].flatten(1), at::block_diag(w[0].chunk(3)))};
       }});
}

TEST(SparseMemory, GrowsWithTheSequenceAndNotWithItsSquare) {
  const ThreadCount one(1);
  for (const Backend backend : {Backend::tuned, Backend::reference}) {
    const auto peak = [&](int32_t length) {
      const MemoryAccount account(at::kCPU);
      const at::Tensor x = at::ones({length, 1, 4}).requires_grad_();
      const auto ranges = in_documents(length, length, length);
      const at::Tensor blocks = choose_blocks(x, x.squeeze(1), {}, {ranges, 1, 4}, backend).blocks;
      run_backward({sparse_attention(x, x, x, nullptr, {{{ranges, 0, blocks}}}, backend)},
                   {x.detach()});
      return static_cast<double>(account.peak_bytes());
    };
    EXPECT_LT(peak(1024) / peak(512), 2.1);
  }
}

TEST(SparseArguments, KeysAndWindowsPastTheEndAreRefused) {
  const at::Tensor x = at::ones({4, 1, 8});
  EXPECT_THAT(
      [&] { sparse_attention(x, x, x, nullptr, {{{in_documents(4, 4, 9), 1}}}); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("sees keys [0, 4), but there are 3")));
  const auto windows = std::make_shared<const PoolWindows>(PoolWindows{{2}});
  EXPECT_THROW(pool_windows(x.squeeze(1), {at::ones({3, 4})}, 4, windows), Error);
}

}  // namespace
}  // namespace lockstep::ops
