#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/task.h"
#include "models/draft/model.h"
#include "tasks/dflash/blocks.h"
#include "tasks/dflash/state_source.h"

namespace lockstep::dflash {

/// All that a trainer runs, as a list of units: any of the target's, the embedding of the blocks,
/// the draft's own, and the target's head with the loss. It holds no tensors and knows no rank.
class Network {
 public:
  /// The arguments must outlive it.
  Network(const Recipe& recipe, const DraftConfig& draft, const ModelConfig& target,
          const StateSource& source);

  const Declarations& declarations() const { return part_.model; }
  const DraftModel& draft() const { return draft_; }

  /// `scale` multiplies the weighted loss in the objective, and is unset in evaluation.
  std::unique_ptr<MicroBatch> bind(Blocks blocks, std::vector<Sample> upcoming, const Plan& plan,
                                   const ParamStore& store, const Groups& groups,
                                   std::optional<double> scale) const;

 private:
  class Bound;

  UnitId add_embedding_unit();

  const Recipe& recipe_;
  const ModelConfig& target_;
  const StateSource& source_;
  TargetPart part_;
  UnitId embedding_unit_;
  DraftModel draft_;
};

}  // namespace lockstep::dflash
