#pragma once

#include <optional>

#include "engine/observer.h"
#include "engine/trainer.h"
#include "weights/checkpoint.h"

namespace lockstep {

/// Saves at the recipe's interval and when the run ends or is stopped, and examines the weights
/// before anything is written from them. All ranks make the same calls.
class Saver final : public Observer {
 public:
  Saver(const Recipe& recipe, const Trainer& trainer, CheckpointContext context);

  void after_step(const Progress& progress) override;

  /// Waits for the last save. Returns the checkpoint of the weights as they are, if it wrote one.
  std::optional<Path> finish();

 private:
  void save_for_resuming();

  Path folder_;
  CheckpointSettings settings_;
  const Trainer& trainer_;
  CheckpointContext context_;
  CheckpointWriter writer_;
};

}  // namespace lockstep
