#pragma once

#include <cstdint>
#include <optional>

#include "base/finding.h"
#include "check/census.h"
#include "check/forecast.h"
#include "check/rules.h"
#include "engine/changes.h"

namespace lockstep {

constexpr int kMostRanks = 1 << 20;

/// What is known of a run whose layout is possible.
struct RunOutlook {
  Mesh mesh;
  PipelineOptions pipeline;
  Census census;
  Forecast forecast;
  std::optional<DataUse> data;
};

struct CheckReport {
  Recipe recipe;
  int ranks = 1;
  std::optional<int64_t> memory;  ///< A rank's, in bytes.
  Findings findings;
  std::optional<ParameterCount> parameters;  ///< Known once the model's config could be read.
  std::optional<RunOutlook> outlook;
};

/// Needs no weights, data or accelerator. `findings` are those of reading the recipe.
CheckReport check_recipe(const Recipe& recipe, int ranks, std::optional<int64_t> memory,
                         Findings findings, Changes changes = Changes::refused);

/// The part of that which a task ready to train has not been through yet.
RunOutlook check_task(const Task& task, const Recipe& recipe, Findings& findings);

/// The fewest ranks on which the recipe's degrees are possible.
int least_ranks(const Recipe& recipe);

}  // namespace lockstep
