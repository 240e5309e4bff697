#include "tasks/lm/layer_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "plan/recompute.h"
#include "tasks/renumbering.h"

namespace lockstep {
namespace {

bool is_recomputed_alike(const Recipe& recipe, int64_t one, int64_t other) {
  if (recomputes_layer(recipe, one) != recomputes_layer(recipe, other)) return false;
  if (!recipe.train.recompute_modules) return true;
  return std::ranges::all_of(*recipe.train.recompute_modules, [&](const auto& entry) {
    return recomputes_module(recipe, one, entry.first) ==
           recomputes_module(recipe, other, entry.first);
  });
}

std::set<int64_t> layers_to_keep(const ModelConfig& model, const Recipe& recipe) {
  const int64_t layers = std::ssize(model.layers);
  std::set<int64_t> kept;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto is_alike = [&](int64_t earlier) {
      return model.layers[earlier] == model.layers[layer] &&
             is_recomputed_alike(recipe, earlier, layer);
    };
    if (std::ranges::none_of(kept, is_alike)) kept.insert(layer);
  }
  // One more than the chunks, so that some chunk has a layer after a layer.
  const ParallelSettings& parallel = recipe.parallel;
  const int64_t chunks = parallel.pipeline > 1 ? parallel.pipeline * parallel.chunks : 1;
  for (int64_t layer = layers - 1; layer >= 0 && std::ssize(kept) <= chunks; --layer) {
    kept.insert(layer);
  }
  return kept;
}

}  // namespace

void drop_repeated_layers(ModelConfig& model, Recipe& recipe, Replacements& replacements) {
  std::set<int64_t> kept = layers_to_keep(model, recipe);
  const int64_t layers = std::ssize(model.layers);
  if (std::ssize(kept) == layers) return;
  replacements.add({"layers", fmt::format("{}", layers),
                    fmt::format("{} (numbers {})", kept.size(), fmt::join(kept, ", "))});
  std::vector<LayerConfig> configs;
  configs.reserve(kept.size());
  for (const int64_t layer : kept) configs.push_back(model.layers[layer]);
  model.layers = std::move(configs);

  if (model.mtp_layer) kept.insert(layers);
  renumber_recompute_lists(recipe.train, kept);
}

}  // namespace lockstep
