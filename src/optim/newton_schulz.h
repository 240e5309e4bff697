#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "recipe/recipe.h"

namespace lockstep {

/// Replaces each piece by Muon's update for it: the piece with its singular values brought near
/// one, times `matched_rms` and the root of its longer side. A piece is a view [runs, rows,
/// columns] of a matrix with runs·rows rows, in `precision`. Pieces of one shape are batched.
void orthogonalise(const std::vector<at::Tensor>& pieces, const MuonSettings& settings,
                   Precision precision);

}  // namespace lockstep
