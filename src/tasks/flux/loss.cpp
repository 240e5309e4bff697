#include "tasks/flux/loss.h"

#include <ATen/ATen.h>

#include "models/flux/units.h"
#include "ops/upload.h"

namespace lockstep::flux {
namespace {

constexpr const char* kTimestepLosses = "timestep_losses";

/// fp64 [timesteps, samples], on the host: 1 where the sample has that timestep.
at::Tensor timestep_table(const std::vector<int64_t>& timesteps) {
  return (at::arange(kEvalTimesteps).unsqueeze(1) == at::tensor(timesteps)).to(at::kDouble);
}

}  // namespace

std::vector<Counter> loss_counters() {
  return {{kTimestepCounts, kEvalTimesteps}, {kTimestepLosses, kEvalTimesteps}};
}

void score(Flow& flow, const Batch& batch, const Range& tokens,
           std::optional<double> gradient_scale) {
  const at::Tensor velocities = flow.take(kVelocities);
  const auto elements = static_cast<double>(batch.target.size(0) * batch.target.size(2));
  const at::Tensor errors = velocities.detach() - batch.target.slice(0, tokens.begin, tokens.end);
  errors.slice(1, batch.real_samples).zero_();
  const at::Tensor losses = (errors * errors).to(at::kDouble).sum(at::IntArrayRef{0, 2}) / elements;

  Term& term = flow.terms.emplace_back(Term{.name = kLossTerm, .sum = losses.sum()});
  if (gradient_scale) {
    term.root = velocities;
    term.root_gradient = (errors * (2 * *gradient_scale / elements)).to(velocities.scalar_type());
    return;
  }
  const at::Tensor table = ops::upload(timestep_table(batch.timesteps), losses.device());
  flow.counters[kTimestepLosses] = (table * losses.slice(0, 0, batch.real_samples)).sum(1);
  // Of the tensor ranks, the one with a sample's first token counts it.
  if (tokens.begin == 0) flow.counters[kTimestepCounts] = table.sum(1);
}

Json evaluation_metrics(const Sums& sums) {
  Json counts = Json::array();
  Json means = Json::array();
  double sum_of_means = 0;
  int64_t timesteps_seen = 0;
  for (int64_t timestep = 0; timestep < kEvalTimesteps; ++timestep) {
    const double count = sums.at(kTimestepCounts)[timestep];
    counts.push_back(static_cast<int64_t>(count));
    Json& mean = means.emplace_back();
    if (count == 0) continue;
    mean = sums.at(kTimestepLosses)[timestep] / count;
    sum_of_means += mean.get<double>();
    ++timesteps_seen;
  }
  return {{"eval_timestep_counts", counts},
          {"eval_timestep_losses", means},
          {"eval_timestep_mean_loss", sum_of_means / static_cast<double>(timesteps_seen)}};
}

}  // namespace lockstep::flux
