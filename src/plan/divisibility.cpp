#include "plan/divisibility.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

/// The different segments that the parameters of one mesh are split along.
std::vector<Segment> distinct_segments(const Declarations& model, MeshKind mesh) {
  std::map<std::pair<std::string, int64_t>, Segment> by_kind;
  for (const ParamSpec& spec : model.params) {
    if (spec.mesh != mesh) continue;
    for (const Segment& segment : spec.split.segments) {
      by_kind.try_emplace({segment.what, segment.granules}, segment);
    }
  }
  std::vector<Segment> segments;
  segments.reserve(by_kind.size());
  for (const auto& [kind, segment] : by_kind) segments.push_back(segment);
  return segments;
}

std::vector<int64_t> working_degrees(const std::vector<Segment>& segments) {
  constexpr int64_t kLargestWorthListing = 1024;
  std::vector<int64_t> degrees;
  for (int64_t degree = 1; degree <= kLargestWorthListing; ++degree) {
    const auto fits = [&](const Segment& segment) { return segment.can_split(degree); };
    if (std::ranges::all_of(segments, fits)) degrees.push_back(degree);
  }
  return degrees;
}

void check_degree(const std::vector<Segment>& segments, int64_t degree, const Origin& origin,
                  Findings& findings) {
  std::vector<std::string> obstacles;
  for (const Segment& segment : segments) {
    if (segment.can_split(degree)) continue;
    obstacles.push_back(fmt::format("{} {}", with_commas(segment.granules), segment.what));
  }
  if (obstacles.empty()) return;
  const auto is_heads = [](const std::string& obstacle) { return obstacle.ends_with("heads"); };
  const std::string_view other_way =
      std::ranges::all_of(obstacles, is_heads)
          ? ", or keep attention whole with parallel.plan='{layers.*.self_attn: replicate}'"
          : "";
  findings.error(
      "layout-indivisible", origin,
      fmt::format("cannot spread {} over {} ranks; use one of {}{}", fmt::join(obstacles, " and "),
                  degree, fmt::join(working_degrees(segments), ", "), other_way));
}

void check_ramp(const Recipe& recipe, const BatchRamp& ramp, int64_t least, Findings& findings) {
  const Origin origin = recipe.origin("train.batch_ramp");
  const int64_t growth = recipe.train.global_batch - ramp.start;
  if (growth < 0 || growth % ramp.increment != 0) {
    findings.error("batch-ramp", origin,
                   fmt::format("a batch of {} that grows by {} never equals the global batch of "
                               "{}; change the ramp, or clear it with train.batch_ramp=null",
                               ramp.start, ramp.increment, recipe.train.global_batch));
  } else if (ramp.start % least != 0 || (growth > 0 && ramp.increment % least != 0)) {
    findings.error("layout-indivisible", origin,
                   fmt::format("the start, {}, and the increment, {}, must be multiples of {} "
                               "(data-parallel ranks × micro-batch)",
                               ramp.start, ramp.increment, least));
  }
}

void check_batch_limits(const Recipe& recipe, const Layout& layout, Findings& findings) {
  constexpr int64_t kMostMicroBatches = int64_t{1} << 15;
  constexpr int64_t kMostTokensAtOnce = int64_t{1} << 24;
  const TrainSettings& train = recipe.train;
  const int64_t micro_batches = train.global_batch / (layout.data * train.micro_batch);
  if (micro_batches > kMostMicroBatches) {
    findings.error("out-of-range", recipe.origin("train.global_batch"),
                   fmt::format("is {} micro-batches on each rank, and the limit is {}. It counts "
                               "rows, not tokens: lower it, or raise train.micro_batch",
                               with_commas(micro_batches), with_commas(kMostMicroBatches)));
  }
  const int64_t tokens = train.micro_batch * recipe.data.seq_length;
  if (tokens > kMostTokensAtOnce) {
    findings.error("out-of-range", recipe.origin("train.micro_batch"),
                   fmt::format("is {} tokens in one pass, and the limit is {}; lower it",
                               with_commas(tokens), with_commas(kMostTokensAtOnce)));
  }
}

}  // namespace

void check_splits(const Recipe& recipe, const Declarations& model, Findings& findings) {
  check_degree(distinct_segments(model, MeshKind::dense), recipe.parallel.tensor,
               recipe.origin("parallel.tensor"), findings);
  const std::vector<Segment> experts = distinct_segments(model, MeshKind::expert);
  check_degree(experts, recipe.parallel.expert, recipe.origin("parallel.expert"), findings);
  if (experts.empty() && recipe.parallel.expert > 1) {
    findings.error("layout-indivisible", recipe.origin("parallel.expert"),
                   fmt::format("the model has no experts to spread over {} ranks; use 1",
                               recipe.parallel.expert));
  }
}

void check_batches(const Recipe& recipe, const Layout& layout, Findings& findings) {
  const TrainSettings& train = recipe.train;
  const int64_t least = layout.data * train.micro_batch;
  if (train.global_batch % least != 0) {
    findings.error("layout-indivisible", recipe.origin("train.global_batch"),
                   fmt::format("a global batch of {} is not a multiple of {} ({} data-parallel "
                               "ranks × micro-batch {}); use {}, or change the other two",
                               train.global_batch, least, layout.data, train.micro_batch,
                               round_up(train.global_batch, least)));
  }
  check_batch_limits(recipe, layout, findings);
  if (train.batch_ramp) check_ramp(recipe, *train.batch_ramp, least, findings);
}

}  // namespace lockstep
