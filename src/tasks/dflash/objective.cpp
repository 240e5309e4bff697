#include "tasks/dflash/objective.h"

#include <ATen/ATen.h>

#include <numeric>
#include <string>

#include "models/blocks/block.h"
#include "ops/upload.h"

namespace lockstep::dflash {
namespace {

constexpr const char* kSlotHits = "slot_hits";
constexpr const char* kSlotTargets = "slot_targets";

at::Tensor target_mask(const std::vector<ops::ScoredRow>& scored, const at::Tensor& hidden) {
  std::vector<float> mask(hidden.size(0));
  for (const ops::ScoredRow& slot : scored) mask[slot.row] = 1;
  return ops::upload(at::tensor(mask), hidden.device());
}

/// Null where there was no target.
Json share(double hits, double targets) { return targets > 0 ? Json(hits / targets) : Json(); }

}  // namespace

std::vector<Counter> counters_for(int64_t block_size) {
  return {{kSlotWeight, 1}, {kSlotHits, block_size}, {kSlotTargets, block_size}};
}

at::Tensor slot_weights(const at::Tensor& has_target, const at::Tensor& probabilities,
                        const DraftSettings& settings) {
  const int64_t slots = has_target.size(1);
  if (settings.weights == SlotWeights::decay) {
    if (settings.decay == 0) return has_target;
    const at::Tensor distances = (at::arange(slots, at::kFloat) - 1).clamp_min(0);
    return has_target * ops::upload((distances / -settings.decay).exp(), has_target.device());
  }
  // D-PACE: a slot weighs as much as the expected length of acceptance that depends on it.
  const at::Tensor passes_on = 1 + (has_target * (1 - settings.dpace_alpha) * (probabilities - 1));
  const at::Tensor reached = passes_on.cumprod(1) * has_target;
  const at::Tensor from_here_on = ops::upload(at::ones({slots, slots}).tril(), has_target.device());
  return reached.mm(from_here_on) * has_target;
}

void add_loss(Flow& flow, const at::Tensor& hidden, const ops::TokenLosses& losses,
              const std::vector<ops::ScoredRow>& scored, const DraftSettings& settings,
              std::optional<double> scale) {
  const auto by_block = [&](const at::Tensor& rows) {
    return rows.unflatten(0, {-1, settings.block_size});
  };
  const at::Tensor has_target = by_block(target_mask(scored, hidden));
  const at::Tensor weights = slot_weights(has_target, by_block(losses.probabilities), settings);

  Term term{
      .name = kLoss, .sum = (weights * by_block(losses.losses)).sum(at::kDouble), .root = hidden};
  if (scale) {
    term.root_gradient =
        losses.hidden_grad.mul_(weights.view({-1, 1}) * *scale).to(hidden.scalar_type());
  }
  flow.terms.push_back(std::move(term));
  flow.counters[kSlotWeight] = weights.sum(at::kDouble);
  flow.counters[kSlotHits] = by_block(losses.hits).sum(0);
  flow.counters[kSlotTargets] = has_target.sum(0);
}

Json accuracies(const Sums& sums, Purpose purpose) {
  const std::vector<double>& hits = sums.at(kSlotHits);
  const std::vector<double>& targets = sums.at(kSlotTargets);
  Json by_slot = Json::array();
  for (size_t slot = 1; slot < hits.size(); ++slot)
    by_slot.push_back(share(hits[slot], targets[slot]));
  const std::string name = purpose == Purpose::evaluation ? "eval_accuracy" : "accuracy";
  return {{name, share(std::reduce(hits.begin(), hits.end()),
                       std::reduce(targets.begin(), targets.end()))},
          {name + "_by_slot", by_slot}};
}

}  // namespace lockstep::dflash
