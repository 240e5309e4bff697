#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "check/capture.h"
#include "plan/declarations.h"
#include "recipe/recipe.h"

namespace lockstep {

/// When two fp32 runs match. These hold across summation orders with lr 1e-3, AdamW eps 1e-3 and
/// clipping at 1, and still expose a doubled gradient.
namespace tolerance {
constexpr double kLoss = 1e-4;  ///< Of each step's losses and gradient norm.
constexpr double kWeight = 1e-5;
/// A first-step gradient g may differ by kGradient·‖g‖ + kGradientFloor·(global norm).
constexpr double kGradient = 1e-4;
constexpr double kGradientFloor = 1e-7;
/// Muon amplifies rounding, so its matrices are compared relative to the norm of their updates.
constexpr double kMuonUpdate = 0.05;
/// Routers whose scores agree this well, yet who choose differently, met a near tie.
constexpr double kTieMargin = 1e-4;
}  // namespace tolerance

struct Difference {
  std::string name;  ///< Such as "gradient of layers.1.mlp.down.weight".
  double error = 0;
  double allowed = 0;
  std::optional<ParamId> param;

  /// The error as a share of what is allowed; infinite for one that is not a number.
  double severity() const;
};

std::string to_string(const Difference& difference);

struct Comparison {
  /// All that was compared, causes before their effects.
  std::vector<Difference> differences;
  int64_t tensors = 0;
  /// The first choice that rounding flipped. What came after it differs for no fault, and was left
  /// out.
  std::optional<RoutingKey> near_tie;

  std::optional<Difference> first_failure() const;
  std::optional<Difference> first_failed_tensor() const;
  Difference worst() const;
};

Comparison compare_runs(const Capture& reference, const Capture& candidate,
                        const Declarations& model, const OptimizerSettings& optimizer);

}  // namespace lockstep
