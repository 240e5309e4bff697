#include "ops/block_choice.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/kernels.h"
#include "ops/shape_only.h"
#include "ops/span.h"

namespace lockstep::ops {

ChosenBlocks choose_blocks(const at::Tensor& q, const at::Tensor& k, const at::Tensor& head_weights,
                           const BlockChoice& choice, Backend backend) {
  const Arguments check("choose_blocks", q);
  check.activation("q", q, {kAny, kAny, kAny});
  check.activation("k", k, {kAny, q.size(2)});
  check.ranges(choice.ranges.get(), q.size(0), k.size(0));
  if (choice.block_size < 1 || choice.top_k < 1) {
    throw Error("choose_blocks: cannot choose {} blocks of {} keys", choice.top_k,
                choice.block_size);
  }
  IndexerRows rows{.q = q.detach().contiguous(), .k = k.detach().t()};
  // A cache keeps its keys as the kernels read them.
  if (k.scalar_type() != at::kFloat || !rows.k.is_contiguous()) {
    rows.k = empty_fp32(rows.k.sizes(), k).copy_(rows.k);
  }
  if (head_weights.defined()) {
    check.activation("head_weights", head_weights, {q.size(0), q.size(1)});
    rows.head_weights = head_weights.detach().to(at::kFloat).contiguous();
  }
  const int64_t choosers = head_weights.defined() ? 1 : q.size(1);
  ChosenBlocks chosen{
      .blocks = at::empty({q.size(0), choosers, choice.top_k}, q.options().dtype(at::kLong)),
      .scores = empty_fp32({q.size(0), choosers, choice.top_k + 1}, q)};
  pick(backend, q, cpu::choose_blocks, reference::choose_blocks)(rows, choice, chosen);
  const int64_t pairs = pairs_seen(*choice.ranges);
  count_flops(q, 2.0 * static_cast<double>(pairs * q.size(1) * q.size(2)));
  return chosen;
}

}  // namespace lockstep::ops
