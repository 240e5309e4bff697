#include "check/census.h"

#include <fmt/ranges.h>

#include <set>

#include "models/flux/pass.h"
#include "optim/muon_plan.h"

namespace lockstep {
namespace {

ParameterCount count_without_mtp(const Declarations& model) {
  std::set<ParamId> used;
  for (const UnitSpec& unit : model.units) {
    if (unit.layer.value_or(0) < model.layers) used.insert(unit.params.begin(), unit.params.end());
  }
  ParameterCount count{.total = model.carried_elements};
  for (const ParamId id : used) count.add(model.params[id]);
  return count;
}

StageCensus census_of_stage(const Plan& plan, int stage) {
  ParameterCount count;
  for (const ParamId id : plan.params_of(stage)) count.add(plan.param(id));
  StageCensus census{.parameters = count.total};
  for (int chunk = 0; chunk < plan.pipeline.chunks; ++chunk) {
    std::vector<int64_t> layers;
    for (const UnitId id : plan.units_of(stage, chunk)) {
      const std::optional<int64_t>& layer = plan.model.units[id].layer;
      if (layer && *layer < plan.model.layers) {
        layers.push_back(*layer);
      } else if (100 * count_unit(plan.model, plan.model.units[id]).total > count.total) {
        census.other_units.push_back(plan.model.units[id].name);
      }
      if (plan.placements[id].is_recomputed) ++census.recomputed_layers;
    }
    if (!layers.empty()) census.layers.push_back({layers.front(), layers.back()});
  }
  return census;
}

}  // namespace

void ParameterCount::add(const ParamSpec& spec) {
  if (spec.kind == ParamKind::buffer) return;
  total += spec.elements();
  active += spec.elements() / spec.stack() * spec.active_matrices.value_or(spec.stack());
}

Census take_census(const Plan& plan, const OptimizerSettings& optimizer) {
  const Declarations& model = plan.model;
  Census census{.all = {.total = model.carried_elements},
                .without_mtp = count_without_mtp(model),
                .trained = model.trained_elements(),
                .carried = model.carried_elements};
  for (const ParamSpec& spec : model.params) {
    census.all.add(spec);
    if (spec.kind == ParamKind::frozen) census.frozen += spec.elements();
    if (optimizer.type == OptimizerKind::muon && is_for_muon(spec, optimizer.muon)) {
      census.muon += spec.elements();
    }
    if (spec.mesh == MeshKind::expert) {
      census.experts_per_rank = spec.stack() / plan.mesh.size(Axis::expert);
    }
  }
  for (int stage = 0; stage < plan.pipeline.stages; ++stage) {
    census.stages.push_back(census_of_stage(plan, stage));
  }
  return census;
}

ParameterCount count_unit(const Declarations& model, const UnitSpec& unit) {
  ParameterCount count;
  for (const ParamId id : unit.params) count.add(model.params[id]);
  return count;
}

int64_t tokens_in_row(const Recipe& recipe) {
  return recipe.task == TaskKind::flux ? flux::Sequence(recipe.flux).joint()
                                       : recipe.data.seq_length;
}

std::string to_string(const LayerRanges& ranges) {
  std::vector<std::string> parts;
  for (const auto& [first, last] : ranges) {
    parts.push_back(first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

}  // namespace lockstep
