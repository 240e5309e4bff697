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

class NonFiniteSearch;

/// What a rank keeps between steps.
struct StateBytes {
  int64_t weights = 0;  ///< The master copies, and any in the dtype of operations.
  int64_t gradients = 0;
  int64_t optimizer = 0;

  int64_t total() const { return weights + gradients + optimizer; }
};

/// How a rank goes through a step.
struct StepScript {
  Program program;
  AssumedRouting assumed_routing = AssumedRouting::balanced;
  bool is_shape_only = false;  ///< Reads no data, as on the Meta device.
};

/// Both are of a step with the full global batch.
int micro_batches_of(const Plan& plan, const Recipe& recipe);
std::vector<Program> programs_of(const Plan& plan, const Recipe& recipe);

/// Whether an evaluation has reached `eval.target_loss`.
enum class Target : uint8_t { open, reached };

/// One rank's part of a run, and the one step loop. It touches no file of the run. All ranks make
/// the same calls, on the thread that constructed it.
class Trainer {
 public:
  Trainer(const Task& task, const Recipe& recipe, World& world);

  /// One of these two comes before training.
  void start();
  void resume(const Checkpoint& checkpoint, Target target = Target::open);
  /// For a task whose data was opened after this was constructed.
  void reschedule();

  /// Trains until that step has ended, the target is reached or a signal stops the run, evaluating
  /// where the recipe says.
  void train_to(int64_t last_step, const Observers& observers);
  void evaluate(const Observers& observers);
  /// The next step alone. The program must cover all its micro-batches.
  StepReport step(const StepScript& script, const Observers& observers);

  const BatchSchedule& schedule() const { return schedule_; }
  int64_t total_steps() const { return schedule_.steps; }
  Target target() const { return target_; }
  bool is_finished() const { return target_ == Target::reached || progress_.step == total_steps(); }
  /// Whether a rank was asked to stop, with steps still to do. All ranks agree on it.
  bool is_stopped() const { return stop_signal_ != 0 && !is_finished(); }
  int stop_signal() const { return stop_signal_; }
  const Progress& progress() const { return progress_; }
  const Groups& groups() const { return groups_; }
  const ParamStore& store() const { return store_; }
  const StateBytes& state_bytes() const { return state_bytes_; }
  ops::MemoryAccount& memory() { return memory_; }

  /// The weights and the optimizer's state.
  std::vector<StateTensor> state() const;

 private:
  std::vector<BatchRequest> requests_of_step(bool is_shape_only) const;
  Tally accumulate_gradients(const std::vector<BatchRequest>& requests, const Counts& counts,
                             const StepScript& script, const Observers& observers,
                             NonFiniteSearch* search = nullptr);
  void update(const StepReport& report, const Tally& tally);
  void require_finite(const StepReport& report, const StepScript& script);
  void share_peak_and_signal(StepReport& report);
  bool is_evaluation_due(const StepReport& report) const;

  const Task& task_;
  const Recipe& recipe_;
  BatchSchedule schedule_;
  ops::MemoryAccount memory_;
  Groups groups_;
  ParamStore store_;
  std::unique_ptr<Optimizer> optimizer_;
  StateBytes state_bytes_;
  Progress progress_;
  Target target_ = Target::open;
  int stop_signal_ = 0;
};

}  // namespace lockstep
