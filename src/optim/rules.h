#pragma once

#include "parallel/shard.h"
#include "parallel/store.h"
#include "plan/plan.h"
#include "recipe/recipe.h"

namespace lockstep {

/// After the optimizer: applies to this rank's master copies the model's rules that the recipe
/// turns on (`moe.bias_update_rate`, `optimizer.qk_clip`). A BalanceRule's statistic is int64
/// [experts] and a LogitClipRule's fp32 [heads], both over the whole model's experts or heads.
/// It neither communicates nor waits for the device. Refresh the store afterwards.
void apply_rules(const Recipe& recipe, const Plan& plan, const Statistics& statistics,
                 const ParamStore& store);

}  // namespace lockstep
