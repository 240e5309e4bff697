#pragma once

#include <string_view>

#include "models/config.h"
#include "weights/name_map.h"

namespace lockstep {

/// Adds how Megatron-Core stores each parameter. The families share their blocks, and so this map.
void add_megatron_names(NameMap& map, const ModelConfig& config, std::string_view model_type);

}  // namespace lockstep
