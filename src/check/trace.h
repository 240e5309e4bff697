#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/recorder.h"
#include "engine/trainer.h"

namespace lockstep {

/// Stands between a rank and its world.
using Intercept = std::function<std::unique_ptr<World>(World&)>;

/// A stretch of a step: an action of the program, or the work before or after the program.
struct Phase {
  std::optional<Action> action;
  std::string_view name;        ///< Of one that is no action.
  int64_t rise = 0;             ///< From the live bytes at its start to their highest.
  int64_t change = 0;           ///< From its start to its end.
  int64_t gradient_change = 0;  ///< The gradients' part of that.
  double flops = 0;
  Range events;  ///< In the recording.
};

std::string to_string(const Phase& phase);

/// What one rank allocates, computes and sends in one step.
struct RankTrace {
  int rank = 0;
  StateBytes state;
  std::vector<Phase> phases;  ///< One, then one for each action, then two more.
  Recording recording;
};

struct TraceRequest {
  const Task& task;
  const Recipe& recipe;
  int rank = 0;
  StepScript script;
  Intercept intercept;
};

/// The device whose kernels' scratch is counted: the CPU, unless the recipe names another.
c10::DeviceType assumed_device(const Recipe& recipe);

/// Takes the real trainer through the whole step, on shape-only tensors.
RankTrace trace_every_action(const TraceRequest& request);

/// The same result in a time that hardly grows with the micro-batches: it runs an excerpt of the
/// program, and replays the whole from that.
RankTrace trace_step(const TraceRequest& request);

}  // namespace lockstep
