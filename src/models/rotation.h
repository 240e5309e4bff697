#pragma once

#include <ATen/core/Tensor.h>

#include "models/config.h"
#include "ops/rope.h"

namespace lockstep {

/// The rotation, on `device`, of tokens at these int64 positions on the host.
ops::Rotation rope_rotation(const RopeConfig& rope, const at::Tensor& positions, at::Device device);

}  // namespace lockstep
