#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/files.h"
#include "base/finding.h"
#include "plan/mesh.h"
#include "recipe/recipe.h"

// What `mlperf.enabled` asks of a recipe. Without it these functions change and report nothing.

namespace lockstep {

/// What a submitter must state, from the recipe or else from MLPerf's environment variables.
struct Disclosures {
  Path log;
  std::string org;
  std::string division;
  std::string platform;
  std::string config_filename;
  std::array<std::string, 3> precisions;  ///< The lowest in linear layers, attention and transfers.
  bool clear_caches = false;
};

/// With the benchmark's target loss, unless the recipe has its own.
Recipe with_mlperf_target(Recipe recipe);

/// Reports a missing disclosure with this severity, and one that contradicts the run as an error.
Disclosures read_disclosures(const Recipe& recipe, const Layout& layout, Severity of_missing,
                             Findings& findings);

/// These two need no data.
void check_mlperf_timesteps(const Recipe& recipe, Findings& findings);
void check_timed_training(const Recipe& recipe, Findings& findings);

/// What will go wrong in a timed run, as far as the recipe and the names and sizes of the data's
/// files tell. It opens none of them, so it may come before the clock.
void foresee_timed_run(const Recipe& recipe, Findings& findings);

/// Refuses to evaluate only a part of the `rows` that there are.
void check_mlperf_coverage(const Recipe& recipe, int64_t rows, Findings& findings);

}  // namespace lockstep
