#pragma once

#include "base/finding.h"
#include "plan/declarations.h"
#include "plan/mesh.h"
#include "recipe/recipe.h"

namespace lockstep {

/// Refuses tensor and expert degrees over which some parameter cannot be split.
void check_splits(const Recipe& recipe, const Declarations& model, Findings& findings);

/// Refuses a global batch, or a ramp towards it, that is not whole micro-batches on every rank.
void check_batches(const Recipe& recipe, const Layout& layout, Findings& findings);

}  // namespace lockstep
