#include "optim/gradient_norm.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "ops/adamw.h"
#include "ops/shape_only.h"

namespace lockstep {

double gradient_norm(const ParamStore& store, const Groups& groups) {
  const at::Tensor squares = at::zeros({1}, at::TensorOptions(groups.device()).dtype(at::kDouble));
  for (const Shard& shard : store.shards()) {
    if (!shard.grad.defined()) continue;
    for (const HeldBox& held : shard.holding.boxes) {
      if (held.is_owned) squares.add_(ops::sum_of_squares(rows_of(shard.grad, held)));
    }
  }
  groups.along(Axis::world).all_reduce(squares, Reduction::sum, "gradient norm").wait();
  return std::sqrt(ops::read_back(squares).item<double>());
}

double clip_factor(double norm, double clip_norm) {
  constexpr double kEpsilon = 1e-6;  // As in torch.nn.utils.clip_grad_norm_.
  return clip_norm == 0 ? 1 : std::min(1.0, clip_norm / (norm + kEpsilon));
}

}  // namespace lockstep
