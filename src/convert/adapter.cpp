#include "convert/adapter.h"

#include <ATen/ATen.h>

namespace lockstep {

void MergedWeights::read(const ParamSpec& spec, const Box& box, const at::Tensor& into) {
  if (!changes(spec)) return base_.read(spec, box, into);
  for (const Box& chunk : row_chunks(box)) {
    const at::Tensor sum = at::empty({chunk.rows.size(), chunk.columns.size()}, at::kFloat);
    base_.read(spec, chunk, sum);
    for (const LowRankDelta& delta : adapter_.deltas().at(spec.name)) {
      const Range rows = intersection(delta.rows, chunk.rows);
      if (rows.empty()) continue;
      const at::Tensor b = delta.b.narrow(0, rows.begin - delta.rows.begin, rows.size());
      const at::Tensor a = delta.a.narrow(1, chunk.columns.begin, chunk.columns.size());
      part_of(sum, chunk, {rows, chunk.columns})
          .add_(at::mm(b.to(at::kFloat), a.to(at::kFloat)).mul_(delta.scale()));
    }
    part_of(into, box, chunk).copy_(sum);
  }
}

}  // namespace lockstep
