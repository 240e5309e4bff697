#pragma once

#include <cstdint>
#include <vector>

#include "plan/plan.h"

namespace lockstep {

/// Trained and frozen parameters, without buffers.
struct ParameterCount {
  int64_t total = 0;
  int64_t active = 0;  ///< Those that one token uses.

  void add(const ParamSpec& spec);
};

struct StageCensus {
  int64_t parameters = 0;  ///< A parameter that several stages use counts on each.
  LayerRanges layers;      ///< One range for each chunk.
  int64_t recomputed_layers = 0;
  std::vector<std::string> other_units;  ///< The sizeable ones that are no layers: "head".
};

/// Who has which parameters. A tied one counts once.
struct Census {
  ParameterCount all;  ///< Its total includes the carried ones.
  /// Without the units numbered past the last layer, which predict further tokens.
  ParameterCount without_mtp;
  int64_t trained = 0;
  int64_t frozen = 0;
  int64_t carried = 0;
  int64_t muon = 0;  ///< The other trained ones take AdamW.
  int64_t experts_per_rank = 0;
  std::vector<StageCensus> stages;
};

Census take_census(const Plan& plan, const OptimizerSettings& optimizer);

/// Of all the parameters that the unit uses.
ParameterCount count_unit(const Declarations& model, const UnitSpec& unit);

/// "0-2,31-34"
std::string to_string(const LayerRanges& ranges);

/// The tokens in one row of the data.
int64_t tokens_in_row(const Recipe& recipe);

}  // namespace lockstep
