#include "plan/recompute.h"

#include <fmt/format.h>

#include <algorithm>

#include "recipe/resolved.h"

namespace lockstep {
namespace {

bool contains(const LayerRanges& ranges, int64_t layer) {
  return std::ranges::any_of(
      ranges, [&](const LayerRange& range) { return range.first <= layer && layer <= range.last; });
}

void check_ranges(const LayerRanges& ranges, int64_t last_layer, const Origin& origin,
                  Findings& findings) {
  int64_t highest = 0;
  for (const LayerRange& range : ranges) highest = std::max(highest, range.last);
  if (highest <= last_layer) return;
  findings.warning("recompute-past-end", origin,
                   fmt::format("layer {} does not exist, so nothing is recomputed for it; the "
                               "layers, with any multi-token prediction layer, are 0-{}",
                               highest, last_layer));
}

}  // namespace

bool recomputes_layer(const Recipe& recipe, int64_t layer) {
  const TrainSettings& train = recipe.train;
  if (train.recompute == Recompute::none) return false;
  if (train.recompute_layers) return contains(*train.recompute_layers, layer);
  return train.recompute == Recompute::full;
}

bool recomputes_module(const Recipe& recipe, int64_t layer, Module module) {
  const TrainSettings& train = recipe.train;
  if (train.recompute != Recompute::selective || recomputes_layer(recipe, layer)) return false;
  if (!train.recompute_modules) return module == Module::mlp || module == Module::residual;
  const auto chosen = train.recompute_modules->find(module);
  return chosen != train.recompute_modules->end() && contains(chosen->second, layer);
}

void check_recompute(const Recipe& recipe, const Declarations& model, Findings& findings) {
  int64_t last_layer = 0;
  for (const UnitSpec& unit : model.units)
    last_layer = std::max(last_layer, unit.layer.value_or(0));
  if (const auto& layers = recipe.train.recompute_layers) {
    check_ranges(*layers, last_layer, recipe.origin("train.recompute_layers"), findings);
  }
  if (!recipe.train.recompute_modules) return;
  for (const auto& [module, layers] : *recipe.train.recompute_modules) {
    const std::string key = fmt::format("train.recompute_modules.{}", name_of(module));
    const Origin origin = recipe.origin(recipe.is_set(key) ? key : "train.recompute_modules");
    check_ranges(layers, last_layer, origin, findings);
  }
}

}  // namespace lockstep
