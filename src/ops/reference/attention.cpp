#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "ops/kernels.h"
#include "ops/reference/random.h"
#include "ops/span.h"
#include "ops/upload.h"

namespace lockstep::ops::reference {
namespace {

constexpr int64_t kBlockQueries = 128;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

/// Some consecutive queries against the keys that they see. Its matrices have a batch for each
/// key/value head, and a row for each query of each head in that group.
struct Block {
  Span queries;
  Span keys;
  int64_t heads = 0;
  int64_t kv_heads = 0;

  /// From [heads, block's queries, columns], and back.
  at::Tensor grouped(const at::Tensor& x) const {
    return x.reshape({kv_heads, heads / kv_heads * queries.count, x.size(2)});
  }
  at::Tensor by_head(const at::Tensor& x) const {
    return x.view({heads, queries.count, x.size(2)});
  }
  /// The block's part of [queries, heads, columns], heads first.
  at::Tensor query_rows(const at::Tensor& x) const {
    return x.narrow(0, queries.first, queries.count).transpose(0, 1);
  }
  at::Tensor read(const at::Tensor& x) const { return grouped(query_rows(x)).to(at::kFloat); }
  /// The block's part of [heads, queries], as [heads, block's queries, 1].
  at::Tensor query_scalars(const at::Tensor& x) const {
    return x.narrow(1, queries.first, queries.count).unsqueeze(2);
  }
  at::Tensor key_rows(const at::Tensor& x) const { return x.narrow(1, keys.first, keys.count); }
};

std::vector<Block> blocks_with_keys(const AttentionRows& rows, const KeyRanges& mask) {
  std::vector<Block> blocks;
  for (int64_t first = 0; first < rows.q.size(0); first += kBlockQueries) {
    const Span queries{first, std::min(kBlockQueries, rows.q.size(0) - first)};
    const Span keys = keys_seen(mask, queries);
    if (keys.count > 0) blocks.push_back({queries, keys, rows.q.size(1), rows.k.size(0)});
  }
  return blocks;
}

/// Gives each block's logits and dropout factors, as [heads, block's queries, block's keys].
class Scores {
 public:
  Scores(const AttentionRows& rows, const AttentionOptions& options)
      : rows_(rows),
        options_(options),
        begin_(upload(at::tensor(options.mask->begin, at::kInt), rows.q.device()).to(at::kLong)),
        end_(upload(at::tensor(options.mask->end, at::kInt), rows.q.device()).to(at::kLong)) {}

  at::Tensor logits(const Block& block) const {
    const at::Tensor products = at::bmm(block.read(rows_.q), block.key_rows(rows_.k).mT());
    const at::Tensor hidden = (offsets(block, begin_) < 0) | (offsets(block, end_) >= 0);
    return block.by_head(products).mul_(options_.scale).masked_fill_(hidden, kMasked);
  }

  at::Tensor dropout_factors(const Block& block) const {
    const Dropout& dropout = options_.dropout;
    if (dropout.rate == 0) return at::ones({}, rows_.k.options());
    const at::Tensor heads = at::arange(block.heads, begin_.options()) + options_.first_head;
    const at::Tensor keys = random_bits(column(block, dropout.token_keys), heads.view({-1, 1, 1}));
    return reference::dropout_factors(random_bits(keys, offsets(block, begin_)), dropout);
  }

 private:
  static at::Tensor column(const Block& block, const at::Tensor& by_query) {
    return by_query.narrow(0, block.queries.first, block.queries.count).unsqueeze(1);
  }

  /// Each key's index less each query's bound.
  static at::Tensor offsets(const Block& block, const at::Tensor& bounds) {
    return at::arange(block.keys.first, block.keys.end(), bounds.options()) - column(block, bounds);
  }

  const AttentionRows& rows_;
  const AttentionOptions& options_;
  at::Tensor begin_;
  at::Tensor end_;
};

}  // namespace

void attention(const AttentionRows& rows, const AttentionOptions& options, Out log_sum_exp,
               Out maxima) {
  rows.output.zero_();
  log_sum_exp.zero_();
  maxima.fill_(kMasked);
  const Scores scores(rows, options);
  for (const Block& block : blocks_with_keys(rows, *options.mask)) {
    const at::Tensor logits = scores.logits(block);
    block.query_scalars(maxima).copy_(logits.amax(2, /*keepdim=*/true));
    const at::Tensor totals = logits.logsumexp(2, /*keepdim=*/true);
    block.query_scalars(log_sum_exp).copy_(totals.masked_fill_(totals == kMasked, 0));
    const at::Tensor shares = logits.sub_(totals).exp_().mul_(scores.dropout_factors(block));
    const at::Tensor output = at::bmm(block.grouped(shares), block.key_rows(rows.v));
    block.query_rows(rows.output).copy_(block.by_head(output));
  }
}

void attention_backward(const AttentionRows& rows, const AttentionOptions& options, In log_sum_exp,
                        const AttentionRows& grads) {
  grads.q.zero_();
  const Scores scores(rows, options);
  for (const Block& block : blocks_with_keys(rows, *options.mask)) {
    const at::Tensor shares = scores.logits(block).sub_(block.query_scalars(log_sum_exp)).exp_();
    const at::Tensor factors = scores.dropout_factors(block);
    const at::Tensor output_grad = block.read(grads.output);
    block.key_rows(grads.v).baddbmm_(block.grouped(shares * factors).mT(), output_grad);

    const at::Tensor shares_grad =
        block.by_head(at::bmm(output_grad, block.key_rows(rows.v).mT())).mul_(factors);
    // From the output, so that it is right when these keys are only some of the softmax's.
    const at::Tensor mean_grad =
        block.by_head((output_grad * block.read(rows.output)).sum(2, /*keepdim=*/true));
    const at::Tensor products_grad =
        block.grouped(shares_grad.sub_(mean_grad).mul_(shares).mul_(options.scale));
    block.key_rows(grads.k).baddbmm_(products_grad.mT(), block.read(rows.q));
    block.query_rows(grads.q).copy_(block.by_head(at::bmm(products_grad, block.key_rows(rows.k))));
  }
}

}  // namespace lockstep::ops::reference
