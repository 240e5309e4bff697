#include <ATen/ATen.h>

#include <algorithm>
#include <limits>

#include "ops/kernels.h"
#include "ops/reference/range_offsets.h"

namespace lockstep::ops::reference {
namespace {

constexpr int64_t kChoosingQueries = 64;
constexpr float kForced = std::numeric_limits<float>::infinity();

/// [queries, choosers, keys]
at::Tensor key_scores(const IndexerRows& rows, Span queries, Span keys) {
  const at::Tensor q = rows.q.narrow(0, queries.first, queries.count).to(at::kFloat);
  at::Tensor products = at::matmul(q, rows.k.narrow(1, keys.first, keys.count));
  if (!rows.head_weights.defined()) return products;
  const at::Tensor weights = rows.head_weights.narrow(0, queries.first, queries.count);
  return products.relu_().mul_(weights.unsqueeze(2)).sum(1, /*keepdim=*/true);
}

}  // namespace

void choose_blocks(const IndexerRows& rows, const BlockChoice& choice, const ChosenBlocks& chosen) {
  for (int64_t first = 0; first < rows.q.size(0); first += kChoosingQueries) {
    const Span queries{first, std::min(kChoosingQueries, rows.q.size(0) - first)};
    const RangeOffsets ranges(*choice.ranges, queries, rows.q.device());
    const at::Tensor scores = key_scores(rows, queries, ranges.keys);

    // One further column takes the keys outside a query's range.
    const int64_t columns = std::max(ranges.keys.count / choice.block_size, choice.top_k) + 1;
    const at::Tensor blocks = ranges.blocks(choice.block_size, columns).unsqueeze(1);
    const at::Tensor best = scores.new_full({queries.count, scores.size(1), columns + 1}, -kForced)
                                .scatter_reduce_(2, blocks.expand_as(scores), scores, "amax")
                                .narrow(2, 0, columns);
    const at::Tensor counts =
        (ranges.lengths + (choice.block_size - 1)).floor_divide(choice.block_size).unsqueeze(2);
    const at::Tensor from_end = counts - at::arange(columns, counts.options());
    best.masked_fill_((from_end > 0) & (from_end <= choice.last_blocks), kForced);

    const auto [sorted, order] = best.sort(/*stable=*/true, 2, /*descending=*/true);
    const at::Tensor taken = order.narrow(2, 0, choice.top_k);
    chosen.blocks.narrow(0, first, queries.count).copy_(taken.masked_fill(taken >= counts, -1));
    chosen.scores.narrow(0, first, queries.count)
        .copy_(sorted.narrow(2, 0, choice.top_k + 1).nan_to_num(0, 0, 0));
  }
}

}  // namespace lockstep::ops::reference
