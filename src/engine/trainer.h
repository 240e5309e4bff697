#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/group.h"
#include "engine/observer.h"
#include "engine/tally.h"
#include "engine/task.h"
#include "ops/memory.h"
#include "optim/optimizer.h"
#include "plan/batches.h"
#include "weights/checkpoint.h"

namespace lockstep {

/// One rank's part of a run, and the one step loop. It touches no file of the run. All ranks make
/// the same calls, on the thread that constructed it.
class Trainer {
 public:
  Trainer(const Task& task, const Recipe& recipe, World& world);

  /// One of these two comes before training.
  void start();
  void resume(const Checkpoint& checkpoint);

  /// Trains until that step has ended, evaluating where the recipe says.
  void train_to(int64_t last_step, const Observers& observers);
  void evaluate(const Observers& observers);

  const BatchSchedule& schedule() const { return schedule_; }
  int64_t total_steps() const { return schedule_.steps; }
  const Progress& progress() const { return progress_; }
  const Groups& groups() const { return groups_; }
  const ParamStore& store() const { return store_; }

  /// The weights and the optimizer's state.
  std::vector<StateTensor> state() const;

 private:
  StepReport step(const Observers& observers);
  std::vector<BatchRequest> requests_of_step() const;
  Tally accumulate_gradients(const std::vector<BatchRequest>& requests, const Counts& counts,
                             const Observers& observers);
  void update(const StepReport& report, const Tally& tally);
  void require_finite(const StepReport& report) const;
  int64_t largest_peak_bytes() const;
  bool is_evaluation_due() const;

  const Task& task_;
  const Recipe& recipe_;
  BatchSchedule schedule_;
  ops::MemoryAccount memory_;
  Groups groups_;
  ParamStore store_;
  std::unique_ptr<Optimizer> optimizer_;
  Progress progress_;
};

}  // namespace lockstep
