#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "plan/param.h"
#include "recipe/node.h"

// What an audit reads. All of it throws InputError.

namespace lockstep::tp {

struct NamedShape {
  std::string name;
  Shape shape;
};

/// Any model, as far as a plan can see it.
struct ModelShapes {
  std::vector<NamedShape> tensors;
  Node config;  ///< Its config.json; null if there is none.
};

/// From safetensors headers (a file or a folder), a JSON list of names and shapes, or the config of
/// a family that Lockstep implements. It reads no weight, so the files may end after their headers.
ModelShapes read_shapes(const Path& path);

struct WrittenRule {
  std::string pattern;
  std::string style;
  Origin origin;
};

struct WrittenPlan {
  std::string file;
  std::vector<WrittenRule> rules;
  Node config;  ///< The config.json around the plan; null for a bare plan.
};

/// JSON or YAML: bare, or under `base_model_tp_plan`, `tp_plan` or a recipe's `parallel.plan`.
WrittenPlan read_plan(const Path& path, Findings& findings);

}  // namespace lockstep::tp
