#pragma once

#include "base/finding.h"
#include "models/config.h"
#include "recipe/node.h"

// What the arguments that a Megatron run saves say about its model.

namespace lockstep {

/// The config.json of a llama, qwen2, qwen3, mixtral or qwen3_moe. Throws InputError with the
/// reason if the arguments do not settle it.
Json config_from_megatron_args(const Json& args);

/// Reports what contradicts the config although every tensor could have the right shape.
void check_megatron_args(const Json& args, const ModelConfig& model, const Origin& origin,
                         Findings& findings);

}  // namespace lockstep
