#include "plan/plan.h"

#include <algorithm>
#include <utility>

#include "plan/divisibility.h"
#include "plan/recompute.h"
#include "plan/stages.h"

namespace lockstep {
namespace {

PipelineOptions pipeline_options(const Recipe& recipe) {
  const ParallelSettings& settings = recipe.parallel;
  return {.stages = static_cast<int>(settings.pipeline),
          .chunks = settings.pipeline > 1 ? static_cast<int>(settings.chunks) : 1,
          .schedule = settings.schedule,
          .overlap_transfers = settings.overlap_p2p,
          .pair_passes = settings.overlap_b_f};
}

std::vector<UnitPlacement> place_units(const Recipe& recipe, const Declarations& model,
                                       Findings& findings) {
  const std::vector<int> virtual_stages = virtual_stage_of_layers(recipe, model.layers, findings);
  const auto stages = static_cast<int>(recipe.parallel.pipeline);
  std::vector<UnitPlacement> placements;
  int current = 0;
  for (const UnitSpec& unit : model.units) {
    if (unit.layer && *unit.layer < model.layers && stages > 1) {
      current = virtual_stages[*unit.layer];
    }
    placements.push_back({.stage = current % stages,
                          .chunk = current / stages,
                          .is_recomputed = unit.layer && recomputes_layer(recipe, *unit.layer)});
  }
  return placements;
}

std::vector<std::vector<int>> stages_of_params(const Plan& plan) {
  std::vector<std::vector<int>> stages(plan.model.params.size());
  for (size_t unit = 0; unit < plan.placements.size(); ++unit) {
    const int stage = plan.placements[unit].stage;
    for (const ParamId id : plan.model.units[unit].params) {
      const auto place = std::ranges::lower_bound(stages[id], stage);
      if (place == stages[id].end() || *place != stage) stages[id].insert(place, stage);
    }
  }
  return stages;
}

}  // namespace

std::vector<UnitId> Plan::units_of(int stage, int chunk) const {
  std::vector<UnitId> units;
  for (UnitId id = 0; std::cmp_less(id, placements.size()); ++id) {
    if (placements[id].stage == stage && placements[id].chunk == chunk) units.push_back(id);
  }
  return units;
}

std::vector<ParamId> Plan::params_of(int stage) const {
  std::vector<ParamId> params;
  for (ParamId id = 0; std::cmp_less(id, param_stages.size()); ++id) {
    if (std::ranges::binary_search(param_stages[id], stage)) params.push_back(id);
  }
  return params;
}

Holding Plan::holding(ParamId id, int rank) const {
  return holding_of(param(id), mesh, rank, param_stages[id].front());
}

Plan make_plan(const Recipe& recipe, int ranks, Declarations model, Findings& findings) {
  Plan plan{.mesh = Mesh(resolve_layout(recipe, ranks, findings)),
            .model = std::move(model),
            .pipeline = pipeline_options(recipe),
            .precision = recipe.precision,
            .accumulation = recipe.parallel.accumulation};
  check_splits(recipe, plan.model, findings);
  check_batches(recipe, plan.mesh.layout(), findings);
  check_recompute(recipe, plan.model, findings);
  plan.placements = place_units(recipe, plan.model, findings);
  plan.param_stages = stages_of_params(plan);
  return plan;
}

}  // namespace lockstep
