#include "tasks/renumbering.h"

#include <iterator>

namespace lockstep {
namespace {

LayerRanges renumbered(const LayerRanges& ranges, const std::set<int64_t>& kept) {
  LayerRanges result;
  for (const LayerRange& range : ranges) {
    const int64_t first = std::distance(kept.begin(), kept.lower_bound(range.first));
    const int64_t end = std::distance(kept.begin(), kept.upper_bound(range.last));
    if (first < end) result.push_back({first, end - 1});
  }
  return result;
}

}  // namespace

void renumber_recompute_lists(TrainSettings& train, const std::set<int64_t>& kept) {
  if (train.recompute_layers) train.recompute_layers = renumbered(*train.recompute_layers, kept);
  if (!train.recompute_modules) return;
  for (auto& [module, ranges] : *train.recompute_modules) ranges = renumbered(ranges, kept);
}

}  // namespace lockstep
