#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <string_view>

#include "plan/holding.h"
#include "plan/param.h"

namespace lockstep {

/// What a rank keeps of a parameter between uses. Tensors are contiguous [shard rows, columns].
struct Shard {
  ParamId id = 0;
  Holding holding;
  at::Tensor value;  ///< The master copy: fp32, or int64. In evaluation, as operations see it.
  at::Tensor grad;   ///< fp32. Undefined for a parameter that is not trained, and in evaluation.
};

/// The rows of a shard-shaped tensor that hold one box.
inline at::Tensor rows_of(const at::Tensor& shard, const HeldBox& held) {
  return shard.narrow(0, held.first_row, held.box.rows.size());
}

constexpr std::string_view kWeightSlot = "weight";

/// A shard-shaped tensor that a checkpoint keeps: the weight, or a part of the optimizer's state.
struct StateTensor {
  const Shard* shard = nullptr;
  std::string slot;
  at::Tensor tensor;
};

/// What blocks observed in one step, by name, reduced over the stage.
using Statistics = std::map<std::string, at::Tensor>;

}  // namespace lockstep
