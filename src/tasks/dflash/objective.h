#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "engine/task.h"
#include "ops/token_losses.h"
#include "recipe/draft_settings.h"

namespace lockstep::dflash {

/// The counter that the loss is divided by.
constexpr const char* kSlotWeight = "slot_weight";

std::vector<Counter> counters_for(int64_t block_size);

/// Each slot's weight in the loss, from whether it has a target and the draft's probability of that
/// token. All are fp32 [blocks, block size].
at::Tensor slot_weights(const at::Tensor& has_target, const at::Tensor& probabilities,
                        const DraftSettings& settings);

/// Adds the weighted loss of `hidden`, and the counters. `scale` is unset in evaluation.
void add_loss(Flow& flow, const at::Tensor& hidden, const ops::TokenLosses& losses,
              const std::vector<ops::ScoredRow>& scored, const DraftSettings& settings,
              std::optional<double> scale);

/// `accuracy` and `accuracy_by_slot`, from slot 1; an evaluation's start with `eval_`.
Json accuracies(const Sums& sums, Purpose purpose);

}  // namespace lockstep::dflash
