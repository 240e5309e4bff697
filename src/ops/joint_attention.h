#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "ops/attention.h"

namespace lockstep::ops {

/// Keys and values, shaped as for attention(), and the range of them that each query sees.
struct KeySource {
  at::Tensor k;
  at::Tensor v;
  std::shared_ptr<const KeyRanges> mask;
};

/// Attention with one softmax over several sources, each taken by the tiled dense kernel. Every
/// query must see a key in at least one. Returns [queries, heads, value width].
at::Tensor joint_attention(const at::Tensor& q, const std::vector<KeySource>& sources, double scale,
                           Backend backend = Backend::tuned);

}  // namespace lockstep::ops
