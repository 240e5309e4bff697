#include "ops/experts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/product.h"

namespace lockstep::ops {

at::Tensor expert_mlps(const at::Tensor& x, const std::vector<int64_t>& counts,
                       const Weight& gate_up, const Weight& down, const SwigluOptions& options,
                       Backend backend) {
  if (counts.empty() || std::ranges::min(counts) < 0) {
    throw Error("expert_mlps: counts must hold a size for each of one or more experts, but is {}",
                counts);
  }
  const Arguments check("expert_mlps", x);
  check.activation("x", x, {std::reduce(counts.begin(), counts.end()), kAny});
  const int64_t experts = std::ssize(counts);
  const int64_t width = x.size(1);
  check.weight("down", down, x.scalar_type(), {experts * width, kAny});
  check.weight("gate_up", gate_up, x.scalar_type(), {experts * 2 * down.value.size(1), width});
  return grouped_swiglu_down(grouped_linear(x, counts, gate_up), counts, down, options, backend);
}

}  // namespace lockstep::ops
