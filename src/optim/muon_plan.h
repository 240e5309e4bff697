#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"
#include "recipe/recipe.h"

// Who orthogonalises which matrix, and when. Ranks are counted within their stage.

namespace lockstep {

/// Whether Muon, where it is the optimizer, updates this parameter.
bool is_for_muon(const ParamSpec& spec, const MuonSettings& settings);

/// What is orthogonalised apart in each matrix of the stack. Together they are all its rows.
std::vector<StridedRows> muon_pieces_of(const ParamSpec& spec);

/// How many elements in this precision fit under a memory cap.
int64_t elements_within(double gigabytes, Precision precision);

/// A rectangle of one matrix that a rank holds, and for which it receives the update.
struct MuonShare {
  int rank = 0;
  Box box;                 ///< In the matrix.
  int64_t first_row = 0;   ///< In the rank's shard.
  bool is_source = false;  ///< Its momentum goes to the owner. The sources cover the matrix once.
};

/// A parameter, or one matrix of a stack.
struct MuonMatrix {
  ParamId param = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int owner = 0;  ///< One of its holders.
  std::vector<MuonShare> shares;
};

/// Matrices that are gathered, orthogonalised and sent back together. What a rank gathers stays
/// under `gather_gb`, and the updates that it sends, and those it receives, under `update_gb`;
/// except that a single matrix may exceed a cap.
using MuonRound = std::vector<MuonMatrix>;

/// The rounds for the parameters of which `stage` is the first user.
std::vector<MuonRound> plan_muon(const Plan& plan, const MuonSettings& settings, int stage);

}  // namespace lockstep
