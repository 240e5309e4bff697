#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/trace.h"
#include "check/verdict.h"

namespace lockstep {

/// A rank's live tensors at their highest.
struct Peak {
  StateBytes state;
  int64_t open_gradients = 0;  ///< Whole ones, that are not yet reduced to their shards.
  int64_t activations = 0;     ///< Kept from one action to the next.
  int64_t temporaries = 0;     ///< Made and freed within the action, such as gathered weights.
  std::string action;

  /// Weights, gradients, optimizer state, activations and temporaries.
  std::array<int64_t, 5> parts() const {
    return {state.weights, state.gradients + open_gradients, state.optimizer, activations,
            temporaries};
  }
  int64_t bytes() const { return state.total() + open_gradients + activations + temporaries; }
};

Peak peak_of(const RankTrace& trace);

/// Of the stage's largest rank.
struct StageForecast {
  Peak peak;
  int64_t state_bytes = 0;  ///< The most of any rank, which need not be the one that peaks.
  /// If all tokens of an expert group chose one rank's experts. Unset without expert parallelism.
  std::optional<int64_t> worst_peak_bytes;
  double flops = 0;  ///< Of the passes, with any recompute.
  std::map<Axis, double> bytes_sent;
};

/// One step of a run, as the code that will run it went through it on shape-only tensors.
struct Forecast {
  int micro_batches = 0;
  std::vector<StageForecast> stages;
  std::vector<RankTrace> first_ranks;  ///< Of each stage.
  int traced_ranks = 0;
  Verdict verdict;
};

/// One place within a stage for each set of shapes that ranks compute with. The other ranks make
/// the same calls in the same order, and hold no larger shards.
std::vector<int> places_of_each_kind(const Plan& plan);
/// The places whose ranks are traced on every stage: in a small run all, and otherwise those.
std::vector<int> traced_places(const Plan& plan);

Forecast forecast_step(const Task& task, const Recipe& recipe, const std::vector<Program>& programs,
                       const Intercept& intercept = nullptr);

/// Fills in `worst_peak_bytes`.
void add_worst_case(Forecast& forecast, const Task& task, const Recipe& recipe,
                    const std::vector<Program>& programs);

}  // namespace lockstep
