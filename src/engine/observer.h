#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/task.h"
#include "parallel/store.h"
#include "plan/batches.h"

namespace lockstep {

/// All of it is counted or measured during the step, and the same on every rank but `seconds`.
struct StepReport {
  Progress progress;
  Counts counts;
  /// The unweighted mean of each term, the task's own loss first.
  std::vector<std::pair<std::string, double>> losses;
  Json metrics = Json::object();  ///< The task's own.
  double grad_norm = 0;           ///< Before clipping.
  double lr = 0;
  double seconds = 0;
  int64_t peak_bytes = 0;  ///< Of live tensors, on the largest rank.
};

struct EvalReport {
  int64_t step = 0;
  double loss = 0;
  Counts counts;
  Json metrics = Json::object();  ///< The task's own.
  bool reaches_target = false;    ///< Of `eval.target_loss`, so that the run ends here.
};

/// Follows a run on one rank.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void before_step(int64_t /*step*/) {}
  virtual void before_action(const Action& /*action*/) {}
  /// The stage's program has ended, and the gradients are yet to be summed.
  virtual void after_program() {}
  /// A recomputed layer makes its choices twice. The layer goes on with what `choice.experts`
  /// holds afterwards.
  virtual void on_routing(const RoutingChoice& /*choice*/) {}
  /// The gradients are complete, and not yet clipped.
  virtual void on_gradients(int64_t /*step*/, const ParamStore& /*store*/) {}
  virtual void on_step(const StepReport& /*report*/) {}
  virtual void before_evaluation(const Progress& /*progress*/) {}
  virtual void on_evaluation(const EvalReport& /*report*/) {}
  /// After any evaluation of that step.
  virtual void after_step(const Progress& /*progress*/) {}
};

using Observers = std::vector<Observer*>;

}  // namespace lockstep
