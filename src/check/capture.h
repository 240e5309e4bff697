#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "comm/group.h"
#include "engine/observer.h"
#include "engine/task.h"

namespace lockstep {

/// Whole logical matrices, by ParamId. One that does not exist is undefined.
using LogicalTensors = std::vector<at::Tensor>;

/// One router's choice for one token in one step.
struct RoutingKey {
  int64_t step = 0;
  std::string router;
  int64_t token = 0;

  auto operator<=>(const RoutingKey&) const = default;
};

struct RoutingRecord {
  std::vector<float> scores;
  std::vector<int64_t> experts;  ///< In ascending order.
};

/// Whether two runs chose differently from scores that differ only by rounding.
bool is_near_tie(const RoutingRecord& one, const RoutingRecord& other);

/// All that a small run did, in terms that do not depend on its layout.
struct Capture {
  std::vector<StepReport> steps;
  std::vector<EvalReport> evaluations;
  LogicalTensors initial_weights;
  LogicalTensors first_gradients;
  LogicalTensors first_updates;  ///< What the first step added to each weight.
  LogicalTensors weights;        ///< After the last step, buffers included.
  std::map<RoutingKey, RoutingRecord> routing;
  /// Parameters of which two ranks held different bits after some step.
  std::set<ParamId> drifted;
  /// Weights and optimizer slots that came back from a checkpoint, on the same rank of the same
  /// layout, with other bits than were saved.
  std::set<std::pair<ParamId, std::string>> changed_by_resume;
  std::set<RoutingKey> settled_ties;
};

/// A stretch of a run under one layout.
struct Leg {
  const Task& task;
  const Recipe& recipe;
  std::optional<int64_t> last_step;  ///< Unset: the recipe's.
  /// Stands between each rank and its world, if set.
  std::function<std::unique_ptr<World>(World&)> intercept;
};

/// Trains on thread ranks. Each leg but the first resumes from a checkpoint of the one before.
/// With a `guide`, a near tie takes the guide's choice, so that all that follows can still be
/// compared; the run's own routing is then not kept.
Capture capture_run(const std::vector<Leg>& legs, const Capture* guide = nullptr);

}  // namespace lockstep
