#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "models/tensor_plan/placement.h"
#include "recipe/node.h"

namespace lockstep {

/// How Lockstep would lay out a model.
struct OwnPlacement {
  Node config;
  Declarations model;
  std::vector<TensorPlacement> tensors;
};

/// From the config alone: a config.json, a folder that has one, or a run's checkpoint.
/// Throws InputError, also for a family that Lockstep does not implement.
OwnPlacement own_placement(const Path& path);
OwnPlacement own_placement(const Node& config);

/// A table with a line for each kind of tensor.
std::string to_text(const OwnPlacement& placement);

/// `family`, `parameters`, and `placement` with an entry for each tensor.
Json to_json(const OwnPlacement& placement);

}  // namespace lockstep
