#pragma once

#include <map>
#include <string>
#include <vector>

#include "recipe/recipe.h"
#include "recipe/values.h"

// The types of the settings that are more than a scalar or a list of scalars.

namespace lockstep {

/// The names of the members of Module, in order.
const std::vector<std::string>& module_names();

/// 3, "0-2", "0-2,5-7", or a list of those.
ValueType<LayerRanges> layer_ranges();
ValueType<std::map<Module, LayerRanges>> layers_by_module();

ValueType<Path> folder();
ValueType<std::vector<DataSource>> data_sources();
ValueType<EvalData> eval_data();
/// Entries that are null are left out.
ValueType<std::map<std::string, std::string>> map_of_text(const std::string& description,
                                                          const std::string& each_value);
ValueType<std::map<std::string, std::string>> column_names();
/// Up to three shares, as a list or as Megatron's text: "98, 2, 0".
ValueType<std::vector<double>> split_shares();
ValueType<BatchRamp> batch_ramp();
ValueType<std::vector<NewtonSchulzPhase>> newton_schulz_schedule();
ValueType<int64_t> shard_degree();
ValueType<int64_t> parallel_degree();
/// A map that is kept as a tree, for the model's family to read.
ValueType<Node> config_tree();

}  // namespace lockstep
