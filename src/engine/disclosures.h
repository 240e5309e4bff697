#pragma once

#include <array>
#include <string>

#include "base/files.h"
#include "base/finding.h"
#include "plan/mesh.h"
#include "recipe/recipe.h"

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

/// Reports a missing disclosure with this severity, and one that contradicts the run as an error.
/// Without `mlperf.enabled` it reads nothing.
Disclosures read_disclosures(const Recipe& recipe, const Layout& layout, Severity of_missing,
                             Findings& findings);

}  // namespace lockstep
