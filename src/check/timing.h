#pragma once

#include <span>
#include <string>
#include <vector>

#include "check/trace.h"

namespace lockstep {

/// What the cost model assumes of a cluster. Rates are a rank's, and sustained.
struct Hardware {
  double tflops = 400;
  int node_size = 8;                 ///< Consecutive ranks.
  double node_gb_per_s = 300;        ///< For a group within one node.
  double network_gb_per_s = 40;      ///< For any other.
  double latency_microseconds = 20;  ///< Of each call.
};

/// The model in words, with these figures.
std::string describe_cost_model(const Hardware& hardware);

struct PhaseCost {
  double arithmetic = 0;
  double blocking = 0;    ///< Transfers of activations, which the arithmetic waits for.
  double background = 0;  ///< Transfers of weights and gradients.

  double seconds() const { return std::max(arithmetic + blocking, background); }
};

/// In seconds, for each phase of the trace.
std::vector<PhaseCost> costs_of(const RankTrace& trace, const Hardware& hardware);

struct TimedPasses {
  std::vector<Pass> passes;
  double start = 0;
  double end = 0;
};

struct StepTiming {
  std::vector<std::vector<TimedPasses>> stages;
  double passes_end = 0;
  double end = 0;  ///< With the last reductions and the update.

  /// The share of the time up to `passes_end` in which the mean stage is idle.
  double idle_share() const;
};

/// Runs one trace of each stage on a clock: passes start when their inputs have been made.
StepTiming time_step(std::span<const RankTrace> stages, const PipelineOptions& pipeline,
                     const Hardware& hardware);

/// The idle share that the schedule has even when all stages are equal and transfers free.
double bubble_of(const PipelineOptions& pipeline, int micro_batches);

}  // namespace lockstep
