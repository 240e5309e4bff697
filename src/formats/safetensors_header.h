#pragma once

#include <string>
#include <vector>

#include "formats/safetensors.h"

namespace lockstep {

/// All of a safetensors file that comes before the tensors' bytes, for a caller that writes those
/// itself. `path` is for errors.
std::string safetensors_header(const Path& path, const std::vector<TensorInfo>& tensors);

}  // namespace lockstep
