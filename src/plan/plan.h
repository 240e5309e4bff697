#pragma once

#include <cstdint>
#include <vector>

#include "base/finding.h"
#include "plan/declarations.h"
#include "plan/holding.h"
#include "plan/mesh.h"
#include "plan/program.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A unit's place in the model's list.
using UnitId = int;

struct UnitPlacement {
  int stage = 0;
  int chunk = 0;
  bool is_recomputed = false;
};

/// What every rank will hold and do, as plain data. It is the same on all ranks.
struct Plan {
  Mesh mesh;
  Declarations model;
  std::vector<UnitPlacement> placements;       ///< By UnitId.
  std::vector<std::vector<int>> param_stages;  ///< By ParamId: the stages that use it, ascending.
  PipelineOptions pipeline;
  Precision precision = Precision::fp32;
  Accumulation accumulation = Accumulation::sharded;

  const ParamSpec& param(ParamId id) const { return model.params[id]; }

  /// In the order of the forward pass.
  std::vector<UnitId> units_of(int stage, int chunk) const;
  /// In ascending order.
  std::vector<ParamId> params_of(int stage) const;

  /// `rank` must be on a stage that uses the parameter.
  Holding holding(ParamId id, int rank) const;
};

/// Places a model on `ranks` ranks. The plan can run only if no error was found.
Plan make_plan(const Recipe& recipe, int ranks, Declarations model, Findings& findings);

}  // namespace lockstep
