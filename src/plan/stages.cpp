#include "plan/stages.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "plan/range.h"

namespace lockstep {
namespace {

constexpr std::string_view kOrEvenly = "or spread the layers evenly with parallel.stages=null";

std::string describe(const Range& layers) {
  if (layers.size() == 1) return fmt::format("layer {}", layers.begin);
  return fmt::format("layers {}-{}", layers.begin, layers.end - 1);
}

std::vector<Range> even_ranges(const Recipe& recipe, int64_t layers, Findings& findings) {
  const ParallelSettings& settings = recipe.parallel;
  const int64_t count = settings.pipeline == 1 ? 1 : settings.pipeline * settings.chunks;
  if (count > layers) {
    findings.error("layout-indivisible", recipe.origin("parallel.pipeline"),
                   fmt::format("cannot spread {} layers over {} stages × {} chunks; their product "
                               "can be at most {}",
                               layers, settings.pipeline, settings.chunks, layers));
    return {};
  }
  std::vector<Range> ranges(count);
  for (int64_t index = 0; index < count; ++index) ranges[index] = even_part(layers, count, index);
  return ranges;
}

/// The written ranges in the order in which a micro-batch visits them.
std::vector<Range> written_ranges(const Recipe& recipe, Findings& findings) {
  const ParallelSettings& settings = recipe.parallel;
  const Origin origin = recipe.origin("parallel.stages");
  if (std::cmp_not_equal(settings.stages.size(), settings.pipeline)) {
    findings.error("stage-count", origin,
                   fmt::format("there are layers for {} stages, but the pipeline has {}; list that "
                               "many, {}",
                               settings.stages.size(), settings.pipeline, kOrEvenly));
    return {};
  }
  std::vector<Range> ranges(settings.pipeline * settings.chunks);
  for (int64_t stage = 0; stage < settings.pipeline; ++stage) {
    const LayerRanges& chunks = settings.stages[stage];
    if (std::cmp_not_equal(chunks.size(), settings.chunks)) {
      findings.error(
          "stage-count", origin,
          fmt::format("stage {} has {} layer ranges, but every stage has {} chunks; give "
                      "one range a chunk, {}",
                      stage, chunks.size(), settings.chunks, kOrEvenly));
      return {};
    }
    for (int64_t chunk = 0; chunk < settings.chunks; ++chunk) {
      ranges[(chunk * settings.pipeline) + stage] = {chunks[chunk].first, chunks[chunk].last + 1};
    }
  }
  return ranges;
}

/// Whether the ranges hold every layer exactly once.
bool check_coverage(std::vector<Range> ranges, int64_t layers, const Origin& origin,
                    Findings& findings) {
  bool is_exact = true;
  const auto report = [&](std::string code, const Range& faulty, const std::string& fault) {
    if (faulty.size() <= 0) return;
    is_exact = false;
    findings.error(std::move(code), origin,
                   fmt::format("{}: {}; the stages must hold {} once each, {}", describe(faulty),
                               fault, describe({0, layers}), kOrEvenly));
  };
  std::ranges::sort(ranges, {}, &Range::begin);
  int64_t covered = 0;
  for (const Range& range : ranges) {
    report("stage-gap", {covered, std::min(range.begin, layers)}, "on no stage");
    report("stage-overlap", {range.begin, std::min(covered, range.end)}, "on several stages");
    covered = std::max(covered, range.end);
  }
  report("stage-gap", {covered, layers}, "on no stage");
  report("stage-past-end", {layers, covered}, "not in the model");
  return is_exact;
}

void check_order(const std::vector<Range>& ranges, const Origin& origin, Findings& findings) {
  const auto is_backward = [](const Range& one, const Range& next) {
    return next.begin < one.begin;
  };
  const auto fault = std::ranges::adjacent_find(ranges, is_backward);
  if (fault == ranges.end()) return;
  findings.error(
      "stage-order", origin,
      fmt::format("{} would run before {}: a micro-batch visits the first chunk of every "
                  "stage, then the second of every stage; order the ranges that way",
                  describe(*fault), describe(*std::next(fault))));
}

std::vector<Range> checked_ranges(const Recipe& recipe, int64_t layers, Findings& findings) {
  std::vector<Range> ranges = written_ranges(recipe, findings);
  const Origin origin = recipe.origin("parallel.stages");
  if (ranges.empty() || !check_coverage(ranges, layers, origin, findings)) return {};
  check_order(ranges, origin, findings);
  return ranges;
}

}  // namespace

std::vector<int> virtual_stage_of_layers(const Recipe& recipe, int64_t layers, Findings& findings) {
  const std::vector<Range> ranges = recipe.parallel.stages.empty()
                                        ? even_ranges(recipe, layers, findings)
                                        : checked_ranges(recipe, layers, findings);
  std::vector<int> virtual_stages(layers);
  for (int index = 0; std::cmp_less(index, ranges.size()); ++index) {
    std::fill_n(virtual_stages.begin() + ranges[index].begin, ranges[index].size(), index);
  }
  return virtual_stages;
}

}  // namespace lockstep
