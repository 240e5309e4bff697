#include "check/balance.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "check/census.h"

namespace lockstep {
namespace {

/// What follows the last layer stays with it. What comes before the first only looks tokens up.
std::vector<int64_t> work_of_layers(const Declarations& model) {
  std::vector<int64_t> work;
  for (const UnitSpec& unit : model.units) {
    if (unit.layer && *unit.layer < model.layers) work.push_back(0);
    if (!work.empty()) work.back() += count_unit(model, unit).active;
  }
  return work;
}

/// How many layers each chunk has, in the order in which a micro-batch visits them.
using ChunkSizes = std::vector<int64_t>;

class Balancer {
 public:
  Balancer(const Declarations& model, int stages) : stages_(stages), before_(model.layers + 1) {
    const std::vector<int64_t> work = work_of_layers(model);
    std::partial_sum(work.begin(), work.end(), before_.begin() + 1);
  }

  /// The best move of one layer from a chunk of the heaviest stage; `sizes` if none helps.
  ChunkSizes improved(const ChunkSizes& sizes) const {
    const std::vector<int64_t> loads = loads_of(sizes);
    ChunkSizes best = sizes;
    std::vector<int64_t> least = heaviest_first(loads);
    const auto heaviest = static_cast<size_t>(std::ranges::max_element(loads) - loads.begin());
    for (size_t from = heaviest; from < sizes.size(); from += stages_) {
      for (size_t to = 0; sizes[from] > 1 && to < sizes.size(); ++to) {
        ChunkSizes moved = sizes;
        --moved[from];
        ++moved[to];
        std::vector<int64_t> result = heaviest_first(loads_of(moved));
        if (result >= least) continue;
        least = std::move(result);
        best = std::move(moved);
      }
    }
    return best;
  }

 private:
  std::vector<int64_t> loads_of(const ChunkSizes& sizes) const {
    std::vector<int64_t> loads(stages_);
    int64_t first = 0;
    for (size_t chunk = 0; chunk < sizes.size(); first += sizes[chunk++]) {
      loads[chunk % stages_] += before_[first + sizes[chunk]] - before_[first];
    }
    return loads;
  }

  static std::vector<int64_t> heaviest_first(std::vector<int64_t> loads) {
    std::ranges::sort(loads, std::greater());
    return loads;
  }

  int stages_;
  std::vector<int64_t> before_;  ///< The work of all layers before each.
};

}  // namespace

std::vector<LayerRanges> balanced_stages(const Declarations& model, int stages, int chunks) {
  ChunkSizes sizes(static_cast<size_t>(stages) * chunks);
  for (int64_t chunk = 0; chunk < std::ssize(sizes); ++chunk) {
    sizes[chunk] = even_part(model.layers, std::ssize(sizes), chunk).size();
  }
  const Balancer balancer(model, stages);
  for (ChunkSizes before; before != sizes; sizes = balancer.improved(before)) before = sizes;

  std::vector<LayerRanges> lists(stages);
  int64_t first = 0;
  for (size_t chunk = 0; chunk < sizes.size(); first += sizes[chunk++]) {
    lists[chunk % stages].push_back({first, first + sizes[chunk] - 1});
  }
  return lists;
}

}  // namespace lockstep
