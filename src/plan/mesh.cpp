#include "plan/mesh.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "plan/degrees.h"

namespace lockstep {
namespace {

/// The model-parallel degree to blame when their product does not divide the ranks.
std::string_view first_degree_above_one(const ParallelSettings& settings) {
  if (settings.tensor > 1) return "parallel.tensor";
  return settings.pipeline > 1 ? "parallel.pipeline" : "parallel.context";
}

int resolve_shard(const Recipe& recipe, int data, Findings& findings) {
  const int64_t shard = recipe.parallel.shard;
  if (shard < 0) return data;
  if (data % shard == 0) return static_cast<int>(shard);
  findings.error("layout-indivisible", recipe.origin("parallel.shard"),
                 fmt::format("cannot shard over {} of {} data-parallel ranks; use one of {}, or -1 "
                             "for all, or start more ranks",
                             shard, data, fmt::join(divisors(data), ", ")));
  return 1;
}

int resolve_expert(const Recipe& recipe, int stage_ranks, Findings& findings) {
  const int64_t expert = recipe.parallel.expert;
  if (stage_ranks % expert == 0) return static_cast<int>(expert);
  findings.error("layout-indivisible", recipe.origin("parallel.expert"),
                 fmt::format("cannot spread experts over {} of the {} ranks of a stage; use one of "
                             "{}, or start more ranks",
                             expert, stage_ranks, fmt::join(divisors(stage_ranks), ", ")));
  return 1;
}

}  // namespace

Json to_json(const Layout& layout) {
  return {{"data", layout.data},       {"tensor", layout.tensor}, {"pipeline", layout.pipeline},
          {"context", layout.context}, {"expert", layout.expert}, {"shard", layout.shard}};
}

std::string to_string(const Layout& layout) {
  const Json degrees = to_json(layout);
  std::vector<std::string> parts;
  for (const auto& [name, degree] : degrees.items()) {
    if (degree > 1) parts.push_back(fmt::format("{} {}", name, degree.get<int>()));
  }
  return parts.empty() ? "one rank" : fmt::format("{}", fmt::join(parts, ", "));
}

Layout resolve_layout(const Recipe& recipe, int ranks, Findings& findings) {
  const ParallelSettings& settings = recipe.parallel;
  const int64_t model_ranks = settings.tensor * settings.pipeline * settings.context;
  Layout layout{.tensor = static_cast<int>(settings.tensor),
                .pipeline = static_cast<int>(settings.pipeline),
                .context = static_cast<int>(settings.context)};
  if (ranks % model_ranks != 0) {
    findings.error("layout-indivisible", recipe.origin(first_degree_above_one(settings)),
                   fmt::format("tensor {} × pipeline {} × context {} = {} does not divide the "
                               "number of ranks, {}; start a multiple of {} with --ranks, or make "
                               "the product one of {}",
                               settings.tensor, settings.pipeline, settings.context, model_ranks,
                               ranks, model_ranks, fmt::join(divisors(ranks), ", ")));
    return layout;
  }
  layout.data = static_cast<int>(ranks / model_ranks);
  layout.shard = resolve_shard(recipe, layout.data, findings);
  layout.expert = resolve_expert(recipe, ranks / layout.pipeline, findings);
  return layout;
}

std::string_view name_of(Axis axis) {
  constexpr std::array<std::string_view, kAxisCount> kNames{
      "world",  "pipeline", "stage",   "data",   "sequence",     "context",
      "tensor", "shard",    "replica", "expert", "expert_shard", "expert_replica"};
  return kNames.at(static_cast<size_t>(axis));
}

int Mesh::index(Axis axis, int rank) const {
  const Extent along = extent(axis);
  return rank / along.stride % along.size;
}

std::vector<int> Mesh::members(Axis axis, int rank) const {
  const Extent along = extent(axis);
  const int first = rank - (index(axis, rank) * along.stride);
  std::vector<int> ranks(along.size);
  for (int member = 0; member < along.size; ++member) {
    ranks[member] = first + (member * along.stride);
  }
  return ranks;
}

Mesh::Extent Mesh::extent(Axis axis) const {
  const int sequence = layout_.tensor * layout_.context;
  const int stage = sequence * layout_.data;
  // The ranks that hold one copy of the dense parameters, and one copy of the experts.
  const int dense_copy = sequence * layout_.shard;
  const int expert_copy = std::lcm(dense_copy, layout_.expert);
  switch (axis) {
    case Axis::world: return {1, stage * layout_.pipeline};
    case Axis::pipeline: return {stage, layout_.pipeline};
    case Axis::stage: return {1, stage};
    case Axis::data: return {sequence, layout_.data};
    case Axis::sequence: return {1, sequence};
    case Axis::context: return {layout_.tensor, layout_.context};
    case Axis::tensor: return {1, layout_.tensor};
    case Axis::shard: return {layout_.tensor, dense_copy / layout_.tensor};
    case Axis::replica: return {dense_copy, stage / dense_copy};
    case Axis::expert: return {1, layout_.expert};
    case Axis::expert_shard: return {layout_.expert, expert_copy / layout_.expert};
    case Axis::expert_replica: return {expert_copy, stage / expert_copy};
  }
  return {1, 1};
}

}  // namespace lockstep
