#include "check/forecast.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "check/excerpt.h"
#include "check/workers.h"

namespace lockstep {
namespace {

StageForecast forecast_of(const RankTrace& trace) {
  StageForecast stage{.peak = peak_of(trace)};
  for (const Phase& phase : trace.phases) {
    if (phase.action) stage.flops += phase.flops;
  }
  std::vector<Axis> axes;
  axes.reserve(trace.recording.groups.size());
  for (const Membership& group : trace.recording.groups) axes.push_back(axis_of_group(group.name));
  for (const auto& call : trace.recording.calls) {
    stage.bytes_sent[axes[call->group]] += call->bytes_sent;
  }
  return stage;
}

}  // namespace

Peak peak_of(const RankTrace& trace) {
  Peak peak{.state = trace.state};
  const Phase* highest_phase = &trace.phases.front();
  int64_t highest = 0;
  int64_t live = 0;  // Like the next, it counts only what is beyond the state.
  int64_t gradients = 0;
  for (const Phase& phase : trace.phases) {
    if (live + phase.rise > highest) {
      highest = live + phase.rise;
      highest_phase = &phase;
      const bool grows = phase.change > 0;
      const int64_t kept = live + (grows ? phase.change : 0);
      peak.open_gradients = gradients + (grows ? phase.gradient_change : 0);
      peak.activations = kept - peak.open_gradients;
      peak.temporaries = highest - kept;
    }
    live += phase.change;
    gradients += phase.gradient_change;
  }
  peak.action = to_string(*highest_phase);
  return peak;
}

std::vector<int> traced_places(const Plan& plan) {
  constexpr int64_t kMostUnitsForAllRanks = 300;
  const int stage_ranks = plan.mesh.size(Axis::stage);
  if (stage_ranks * std::ssize(plan.model.units) > kMostUnitsForAllRanks) {
    return places_of_each_kind(plan);
  }
  std::vector<int> places(stage_ranks);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

std::vector<int> places_of_each_kind(const Plan& plan) {
  std::vector<int> places;
  // Experts are dealt equally, so only the tensor ranks can differ.
  std::set<std::vector<int64_t>> seen;
  for (int place = 0; place < plan.mesh.size(Axis::tensor); ++place) {
    std::vector<int64_t> sizes;
    for (const ParamSpec& spec : plan.model.params) {
      const Holding holding = holding_of(spec, plan.mesh, place, 0);
      sizes.push_back(holding.rows * holding.columns);
    }
    if (seen.insert(std::move(sizes)).second) places.push_back(place);
  }
  return places;
}

Forecast forecast_step(const Task& task, const Recipe& recipe, const std::vector<Program>& programs,
                       const Intercept& intercept) {
  const std::vector<int> places = traced_places(task.plan());
  const int stage_ranks = task.plan().mesh.size(Axis::stage);
  std::vector<RankTrace> traces(programs.size() * places.size());
  for_each_in_parallel(traces.size(), [&](size_t index) {
    const auto stage = static_cast<int>(index / places.size());
    const int rank = (stage * stage_ranks) + places[index % places.size()];
    traces[index] = trace_step({task, recipe, rank, {programs[stage]}, intercept});
  });

  Forecast forecast{.micro_batches = count_micro_batches(programs.front()),
                    .traced_ranks = static_cast<int>(traces.size()),
                    .verdict = judge(traces)};
  for (size_t first = 0; first < traces.size(); first += places.size()) {
    const auto peak_bytes = [](const RankTrace& trace) { return peak_of(trace).bytes(); };
    const std::span of_stage = std::span(traces).subspan(first, places.size());
    forecast.stages.push_back(forecast_of(*std::ranges::max_element(of_stage, {}, peak_bytes)));
    int64_t& state_bytes = forecast.stages.back().state_bytes;
    for (const RankTrace& trace : of_stage)
      state_bytes = std::max(state_bytes, trace.state.total());
    forecast.first_ranks.push_back(std::move(traces[first]));
  }
  return forecast;
}

void add_worst_case(Forecast& forecast, const Task& task, const Recipe& recipe,
                    const std::vector<Program>& programs) {
  if (task.plan().mesh.size(Axis::expert) == 1) return;
  // Routing does not change the update, so the optimizer that is quickest to trace stands in.
  Recipe passes_only = recipe;
  passes_only.optimizer.type = OptimizerKind::adamw;
  for_each_in_parallel(programs.size(), [&](size_t index) {
    const RankTrace& usual = forecast.first_ranks[index];
    RankTrace worst =
        trace_step({task, passes_only, usual.rank, {programs[index], AssumedRouting::worst}});
    worst.state = usual.state;
    StageForecast& stage = forecast.stages[index];
    stage.worst_peak_bytes = std::max(stage.peak.bytes(), peak_of(worst).bytes());
  });
}

}  // namespace lockstep
