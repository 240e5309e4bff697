#include "check/fit_candidates.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "check/balance.h"
#include "plan/degrees.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

int64_t count_experts(const Declarations& model) {
  const auto stack = std::ranges::find(model.params, MeshKind::expert, &ParamSpec::mesh);
  return stack != model.params.end() ? stack->stack() : 1;
}

/// Tensor, context and pipeline degrees that leave every data rank whole micro-batches.
std::vector<ParallelSettings> model_splits(const Recipe& plain, int64_t layers, int ranks,
                                           int node_size) {
  constexpr int64_t kLeastTokensOfContextRank = 4096;
  const int64_t rows_at_most = plain.train.global_batch / plain.train.micro_batch;
  std::vector<ParallelSettings> splits;
  ParallelSettings split = plain.parallel;
  for (const int64_t tensor : divisors(ranks)) {
    if (tensor > node_size) break;
    for (const int64_t context : divisors(ranks / tensor)) {
      if (context > 1 && plain.data.seq_length / context < kLeastTokensOfContextRank) break;
      for (const int64_t pipeline : divisors(ranks / tensor / context)) {
        if (pipeline > layers || rows_at_most % (ranks / tensor / context / pipeline) != 0)
          continue;
        split.tensor = tensor;
        split.context = context;
        split.pipeline = pipeline;
        splits.push_back(split);
      }
    }
  }
  return splits;
}

}  // namespace

Recipe without_layout(Recipe recipe) {
  ParallelSettings& parallel = recipe.parallel;
  parallel.tensor = parallel.pipeline = parallel.chunks = 1;
  parallel.context = parallel.expert = parallel.shard = 1;
  parallel.stages.clear();
  recipe.train.recompute = Recompute::none;
  recipe.train.recompute_layers.reset();
  recipe.train.recompute_modules.reset();
  return recipe;
}

std::vector<Recipe> layouts_to_try(const Recipe& plain, const Declarations& model, int ranks,
                                   int node_size) {
  constexpr int kMostChunks = 2;
  std::vector<Recipe> candidates;
  Recipe candidate = plain;
  ParallelSettings& parallel = candidate.parallel;
  for (const ParallelSettings& split : model_splits(plain, model.layers, ranks, node_size)) {
    parallel = split;
    const auto stages = static_cast<int>(parallel.pipeline);
    const bool has_data_ranks = ranks / stages > parallel.tensor * parallel.context;
    const int64_t most_chunks =
        stages > 1 ? std::min<int64_t>(kMostChunks, model.layers / stages) : 1;
    for (parallel.chunks = 1; parallel.chunks <= most_chunks; ++parallel.chunks) {
      if (stages > 1) {
        parallel.stages = balanced_stages(model, stages, static_cast<int>(parallel.chunks));
      }
      for (const int64_t expert : divisors(std::gcd(ranks / stages, count_experts(model)))) {
        parallel.expert = expert;
        parallel.overlap_b_f = plain.parallel.overlap_b_f && expert > 1 && stages > 1;
        for (const int64_t shard : {1, -1}) {
          parallel.shard = shard;
          if (shard == 1 || has_data_ranks) candidates.push_back(candidate);
        }
      }
    }
  }
  return candidates;
}

std::vector<std::string> overrides_for(const Recipe& candidate, const Recipe& written) {
  const Json before = to_json(written);
  const Json after = to_json(candidate);
  std::vector<std::string> overrides;
  for (const char* section : {"parallel", "train"}) {
    for (const auto& [name, value] : after.at(section).items()) {
      if (value == before.at(section).at(name)) continue;
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      overrides.push_back(fmt::format("{}.{}={}", section, name, value.empty() ? "null" : text));
    }
  }
  return overrides;
}

}  // namespace lockstep
