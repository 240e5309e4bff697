#include "models/rotation.h"

#include <ATen/ATen.h>

#include "ops/upload.h"

namespace lockstep {

ops::Rotation rope_rotation(const RopeConfig& rope, const at::Tensor& positions,
                            at::Device device) {
  if (device.is_meta()) {
    const at::Tensor cos = at::empty({positions.size(0), std::ssize(rope.frequencies)}, at::kMeta);
    return {.cos = cos, .sin = at::empty_like(cos), .pairing = rope.pairing};
  }
  const at::Tensor angles = at::outer(positions.to(at::kFloat), at::tensor(rope.frequencies));
  return {.cos = ops::upload(angles.cos().mul_(rope.amplitude), device),
          .sin = ops::upload(angles.sin().mul_(rope.amplitude), device),
          .pairing = rope.pairing};
}

}  // namespace lockstep
