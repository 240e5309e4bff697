#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/task.h"

namespace lockstep {

/// Finds where a step that is not finite went wrong. Values spread, so the first is the one nearest
/// to the cause: a weight, else the earliest unit's result, else the gradient that is made first.
class NonFiniteSearch {
 public:
  /// Looks at the weights and gradients as the step left them.
  NonFiniteSearch(const Plan& plan, const ParamStore& store);

  /// The same micro-batch, with its results looked at, for a repeat of the step.
  std::unique_ptr<MicroBatch> watch(std::unique_ptr<MicroBatch> batch, Range rows);

  /// A sentence that names the first tensor, and the ranks that have it. Collective.
  std::string conclude(const Groups& groups) const;

 private:
  class WatchedBatch;

  enum class Phase : uint8_t { weights, forward, backward };
  struct Sighting {
    Phase phase;
    int order;  ///< Within the phase.
    std::string tensor;
    std::string detail;  ///< Which may differ between ranks.
  };

  void look_at(UnitId unit, const Flow& flow, Range rows);
  void note(Sighting sighting);

  const Plan& plan_;
  std::optional<Sighting> first_;
};

/// An update can overflow although its gradients were finite. Throws on all ranks. Collective.
void require_finite_weights(const Plan& plan, const Groups& groups, const ParamStore& store,
                            int64_t step);

}  // namespace lockstep
