#pragma once

#include <string>
#include <vector>

#include "base/finding.h"
#include "models/families/read_model.h"
#include "plan/adapter.h"
#include "plan/declarations.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A place that can take an adapter.
struct AdapterSite {
  AdapterSpec adapter;  ///< Without its rank and alpha.
  int64_t layer = 0;
  Range parts;
  int64_t matrices = 1;
  int64_t matrix_rows = 0;
  bool is_stack = false;
  /// Under each spelling, the modules that hold its rows. The first expert stands for all.
  std::vector<std::vector<std::string>> modules;
};

/// Puts the site's adapter into its layer's config.
void add_adapter(const AdapterSite& site, ModelConfig& model);

/// The projections and experts of every layer's attention and MLP, in the order of the model.
std::vector<AdapterSite> adapter_sites(const Recipe& recipe, const ModelDescription& model);

/// Those that `lora.targets` names, or else all. A target that names none is an error.
std::vector<AdapterSite> targeted_sites(const Recipe& recipe, const std::vector<AdapterSite>& sites,
                                        Findings& findings);

/// `target_modules` and `target_parameters` that make PEFT adapt exactly these.
Json peft_targets(const std::vector<AdapterSpec>& adapters, const std::vector<AdapterSite>& sites);

}  // namespace lockstep
