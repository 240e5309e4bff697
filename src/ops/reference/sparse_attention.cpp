#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "ops/kernels.h"
#include "ops/reference/random.h"
#include "ops/reference/range_offsets.h"

namespace lockstep::ops::reference {
namespace {

constexpr int64_t kChunkQueries = 128;

/// bool [kv heads, queries, keys]
at::Tensor hidden_keys(const KeySet& set, const RangeOffsets& ranges, Span queries,
                       int64_t kv_heads) {
  if (!set.blocks.defined()) return ranges.is_outside.expand({kv_heads, -1, -1});
  const int64_t none = (ranges.keys.count / set.block_size) + 1;
  const at::Tensor blocks = set.blocks.narrow(0, queries.first, queries.count).transpose(0, 1);
  const at::Tensor is_left_out =
      at::ones({kv_heads, queries.count, none + 1}, ranges.is_outside.options())
          .scatter_(2, blocks.masked_fill((blocks < 0) | (blocks > none), none), false);
  return is_left_out.gather(2, ranges.blocks(set.block_size, none).expand({kv_heads, -1, -1})) |
         ranges.is_outside;
}

/// Some consecutive queries against the keys in their ranges, of which it masks the unlisted.
/// Its matrices are [kv heads, heads of a group, queries or 1, columns].
class Chunk {
 public:
  Chunk(const AttentionRows& rows, const SparseAttentionOptions& options, int64_t first)
      : rows_(rows),
        options_(options),
        queries_{first, std::min(kChunkQueries, rows.q.size(0) - first)} {
    std::vector<at::Tensor> keys;
    std::vector<at::Tensor> hidden;
    std::vector<at::Tensor> draws;
    for (const KeySet& set : options.sets) {
      const RangeOffsets ranges(*set.ranges, queries_, rows.q.device());
      keys.push_back(at::arange(ranges.keys.first, ranges.keys.end(), ranges.offsets.options()) +
                     set.first_key);
      hidden.push_back(hidden_keys(set, ranges, queries_, rows.k.size(1)));
      draws.push_back(ranges.offsets + (std::ssize(draws) * kDrawsOfASet));
    }
    keys_ = at::cat(keys);
    hidden_ = at::cat(hidden, 2).unsqueeze(1);
    draws_ = at::cat(draws, 1);
  }

  /// A view of the chunk's part of [queries, heads, columns].
  at::Tensor of_queries(In x) const {
    return x.narrow(0, queries_.first, queries_.count)
        .transpose(0, 1)
        .unflatten(0, {rows_.k.size(1), -1});
  }
  at::Tensor read(In x) const { return of_queries(x).to(at::kFloat); }
  at::Tensor of_keys(In x) const {
    return x.index_select(0, keys_).transpose(0, 1).unsqueeze(1).to(at::kFloat);
  }

  /// Adds leftᵀ·right, summed over heads and queries, to the chunk's rows of [keys, kv heads, …].
  void add_to_keys(In left, In right, Out total) const {
    const at::Tensor product = at::bmm(left.flatten(1, 2).mT(), right.flatten(1, 2));
    total.index_add_(0, keys_, product.transpose(0, 1));
  }

  /// by_query · by_key, in one product for all the heads of a group.
  static at::Tensor times(In by_query, In by_key) {
    return at::bmm(by_query.flatten(1, 2), by_key.squeeze(1))
        .unflatten(1, {by_query.size(1), by_query.size(2)});
  }

  at::Tensor logits() const {
    return times(read(rows_.q), of_keys(rows_.k).mT())
        .mul_(options_.scale)
        .masked_fill_(hidden_, -std::numeric_limits<float>::infinity());
  }

  at::Tensor factors() const {
    const Dropout& dropout = options_.dropout;
    if (dropout.rate == 0) return at::ones({}, rows_.q.options().dtype(at::kFloat));
    const at::Tensor heads = at::arange(rows_.q.size(1), keys_.options()) + options_.first_head;
    const at::Tensor streams =
        random_bits(dropout.token_keys.narrow(0, queries_.first, queries_.count).unsqueeze(1),
                    heads.view({rows_.k.size(1), -1, 1, 1}));
    return dropout_factors(random_bits(streams, draws_), dropout);
  }

 private:
  const AttentionRows& rows_;
  const SparseAttentionOptions& options_;
  Span queries_;
  at::Tensor keys_;
  at::Tensor hidden_;
  at::Tensor draws_;
};

}  // namespace

void sparse_attention(const AttentionRows& rows, In sinks, const SparseAttentionOptions& options,
                      Out log_sum_exp) {
  for (int64_t first = 0; first < rows.q.size(0); first += kChunkQueries) {
    const Chunk chunk(rows, options, first);
    const at::Tensor logits = chunk.logits();
    const at::Tensor totals = at::logaddexp(logits.logsumexp(3, /*keepdim=*/true),
                                            sinks.view({rows.k.size(1), -1, 1, 1}));
    totals.masked_fill_(totals.isneginf(), 0);
    chunk.of_queries(log_sum_exp.unsqueeze(2)).copy_(totals);
    const at::Tensor shares = logits.sub_(totals).exp_().mul_(chunk.factors());
    chunk.of_queries(rows.output).copy_(Chunk::times(shares, chunk.of_keys(rows.v)));
  }
}

void sparse_attention_backward(const AttentionRows& rows, const SparseAttentionOptions& options,
                               In log_sum_exp, const AttentionRows& grads, Out mean_grads) {
  for (int64_t first = 0; first < rows.q.size(0); first += kChunkQueries) {
    const Chunk chunk(rows, options, first);
    const at::Tensor shares = chunk.logits().sub_(chunk.read(log_sum_exp.unsqueeze(2))).exp_();
    const at::Tensor factors = chunk.factors();
    const at::Tensor output_grad = chunk.read(grads.output);
    chunk.add_to_keys(shares * factors, output_grad, grads.v);

    const at::Tensor shares_grad =
        Chunk::times(output_grad, chunk.of_keys(rows.v).mT()).mul_(factors);
    const at::Tensor mean_grad = (shares_grad * shares).sum(3, /*keepdim=*/true);
    chunk.of_queries(mean_grads.unsqueeze(2)).copy_(mean_grad);
    const at::Tensor products_grad = shares_grad.sub_(mean_grad).mul_(shares).mul_(options.scale);
    chunk.add_to_keys(products_grad, chunk.read(rows.q), grads.k);
    chunk.of_queries(grads.q).copy_(Chunk::times(products_grad, chunk.of_keys(rows.k)));
  }
}

}  // namespace lockstep::ops::reference
