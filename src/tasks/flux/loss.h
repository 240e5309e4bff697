#pragma once

#include <optional>
#include <vector>

#include "engine/task.h"
#include "tasks/flux/batch.h"

namespace lockstep::flux {

/// The one term: over the samples, each one's mean squared error.
constexpr const char* kLossTerm = "loss";

/// The counter of the samples that an evaluation scored at each timestep.
constexpr const char* kTimestepCounts = "timestep_counts";

std::vector<Counter> loss_counters();

/// Replaces the bundle's velocities, which are those of `tokens`, by this rank's part of the loss.
/// `gradient_scale` is set in training; an evaluation counts by timestep instead.
void score(Flow& flow, const Batch& batch, const Range& tokens,
           std::optional<double> gradient_scale);

/// The counts and losses by timestep, and the mean of those losses.
Json evaluation_metrics(const Sums& sums);

}  // namespace lockstep::flux
