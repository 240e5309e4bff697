#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/resumable.h"
#include "engine/tally.h"
#include "engine/tape.h"
#include "engine/task.h"

namespace lockstep {

/// One unit on one micro-batch, from its forward to its backward pass. It pauses at each exchange.
/// The caller keeps the unit's weights gathered, and its arguments alive, until a pass completes.
class UnitRun {
 public:
  UnitRun(const Plan& plan, UnitId unit, Purpose purpose, const MicroBatch& batch, Tally& tally);

  UnitId unit() const { return unit_; }
  bool needs_weights(Direction direction) const;

  /// Replaces the unit's input by its output.
  Resumable forward(Bundle& bundle);
  /// Replaces the gradient of the output by that of the input.
  Resumable backward(Bundle& gradients);

 private:
  enum class Mode : uint8_t { forward_only, taped, recomputed, deferred };
  struct Recorded {
    Tape tape;
    std::optional<Exchange> exchange;
  };

  static Mode mode_of(const Plan& plan, UnitId unit, Purpose purpose);
  Resumable run_segments(Bundle& bundle, Direction during);
  std::optional<Exchange> run_segment(int segment, Bundle& bundle, Direction during);

  UnitId unit_;
  Mode mode_;
  const MicroBatch& batch_;
  Tally& tally_;
  Bundle input_;  ///< Kept by a unit that runs in the backward pass.
  std::vector<Recorded> segments_;
};

}  // namespace lockstep
