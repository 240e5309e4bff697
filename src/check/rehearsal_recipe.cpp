#include "check/rehearsal_recipe.h"

#include <algorithm>
#include <vector>

#include "recipe/resolved.h"

namespace lockstep {
namespace {

std::vector<int> smaller_degrees(int degree) {
  if (degree == 1) return {1};
  std::vector<int> degrees;
  for (int candidate = 2; candidate <= std::min(degree, 4); ++candidate) {
    degrees.push_back(candidate);
  }
  return degrees;
}

bool keeps_every_axis(const Mesh& small, const Mesh& large) {
  if (small.size(Axis::stage) % small.size(Axis::expert) != 0) return false;
  for (int index = 0; index < kAxisCount; ++index) {
    const auto axis = static_cast<Axis>(index);
    if (large.size(axis) > 1 && small.size(axis) == 1) return false;
  }
  return true;
}

/// The least factor of a degree above 1. Whatever divides by the degree divides by that.
int least_factor(int degree) {
  for (int factor = 2; factor * factor <= degree; ++factor) {
    if (degree % factor == 0) return factor;
  }
  return degree;
}

bool shares_among_some(const Declarations& model, int tensor) {
  const auto is_shared = [&](const Segment& segment) {
    return segment.deal == Deal::repeated && segment.granules > 1 && segment.granules < tensor;
  };
  return std::ranges::any_of(model.params, [&](const ParamSpec& spec) {
    return std::ranges::any_of(spec.split.segments, is_shared);
  });
}

/// Each iteration magnifies the rounding errors in a gradient of low rank several times.
void shorten_newton_schulz(MuonSettings& muon, Replacements& replacements) {
  const int64_t most = muon.schedule.size() == 1 ? 5 : 3;
  for (NewtonSchulzPhase& phase : muon.schedule) {
    replacements.cap("Newton-Schulz steps of a phase", phase.steps, most);
  }
}

void set_degrees(ParallelSettings& parallel, const Layout& true_layout, const Layout& layout,
                 Replacements& replacements) {
  replacements.set("parallel.tensor", parallel.tensor, layout.tensor);
  replacements.set("parallel.pipeline", parallel.pipeline, layout.pipeline);
  replacements.cap("parallel.chunks", parallel.chunks, 2);
  replacements.set("parallel.context", parallel.context, layout.context);
  replacements.set("parallel.expert", parallel.expert, layout.expert);
  parallel.shard = true_layout.shard;
  replacements.set("parallel.shard", parallel.shard, layout.shard);
  if (!parallel.stages.empty()) replacements.add({"parallel.stages", "as listed", "even"});
  parallel.stages.clear();
}

void set_batches(TrainSettings& train, const Layout& layout, Scale scale,
                 Replacements& replacements) {
  // Enough for a first, a middle and a last one, or to fill the pipeline.
  const int64_t micro_batches =
      scale == Scale::full ? std::max(2, layout.pipeline) : std::max(3, 2 * layout.pipeline);
  replacements.cap("train.micro_batch", train.micro_batch, 2);
  const int64_t rows_at_once = layout.data * train.micro_batch;
  replacements.set("train.global_batch", train.global_batch, micro_batches * rows_at_once);
  if (train.batch_ramp) {
    const int64_t start = train.global_batch - rows_at_once;
    replacements.set("train.batch_ramp.start", train.batch_ramp->start, start);
    train.batch_ramp = {.start = start, .increment = rows_at_once, .samples = start};
  }
  const int64_t steps = scale == Scale::full ? 2 : 5;
  const std::string length =
      train.epochs ? fmt::format("{} epochs", *train.epochs) : std::to_string(train.steps);
  replacements.add({"train.steps", length, std::to_string(steps)});
  train.steps = steps;
  train.epochs.reset();
}

void make_comparable(Recipe& recipe, Replacements& replacements) {
  const Json written = to_json(recipe);
  replacements.add({"precision", written.at("precision"), "fp32"});
  recipe.precision = Precision::fp32;
  replacements.set("optimizer.lr", recipe.optimizer.lr, 1e-3);
  replacements.set("optimizer.eps", recipe.optimizer.eps, 1e-3);
  replacements.set("train.clip_norm", recipe.train.clip_norm, 1.0);
  const ScheduleSettings& schedule = recipe.schedule;
  const bool warms_up = schedule.warmup_steps > 0 || schedule.warmup_ratio > 0;
  const std::string type = written.at("schedule").at("type");
  replacements.add({"schedule", warms_up ? type + " with warm-up" : type, "constant"});
  recipe.schedule = {};
  recipe.eval = {};
  if (recipe.optimizer.type == OptimizerKind::muon) {
    shorten_newton_schulz(recipe.optimizer.muon, replacements);
  }
}

}  // namespace

Layout smallest_like(const Layout& layout, const Declarations& model) {
  const int least_tensor =
      shares_among_some(model, layout.tensor) ? layout.tensor : least_factor(layout.tensor);
  const Mesh large(layout);
  Layout best = layout;
  Layout small{.pipeline = std::min(layout.pipeline, 2),
               .context = least_factor(layout.context),
               .expert = least_factor(layout.expert)};
  for (const int shard : smaller_degrees(layout.shard)) {
    for (const int replicas : smaller_degrees(layout.data / layout.shard)) {
      // Where there are no data ranks, experts can be sharded only over more tensor ranks.
      for (const int tensor : {least_tensor, layout.tensor}) {
        small.shard = shard;
        small.data = shard * replicas;
        small.tensor = tensor;
        const Mesh mesh(small);
        const bool is_smaller = mesh.size(Axis::world) < Mesh(best).size(Axis::world);
        if (is_smaller && keeps_every_axis(mesh, large)) best = small;
      }
    }
  }
  return best;
}

Recipe rehearsal_recipe(Recipe recipe, const Layout& true_layout, const Layout& layout, Scale scale,
                        Replacements& replacements) {
  if (scale == Scale::small) set_degrees(recipe.parallel, true_layout, layout, replacements);
  set_batches(recipe.train, layout, scale, replacements);
  make_comparable(recipe, replacements);
  replacements.add({"data", "the recipe's", "generated"});
  if (recipe.model.from) replacements.add({"weights", "the model's", "fresh"});
  recipe.model.from.reset();
  return recipe;
}

Recipe on_one_rank(Recipe recipe, const Layout& layout) {
  // Taking all data ranks' rows at once is far quicker, where the loss does not depend on that.
  if (recipe.moe.balance_scope != BalanceScope::batch) recipe.train.micro_batch *= layout.data;
  recipe.parallel = {};
  recipe.train.recompute = Recompute::none;
  return recipe;
}

}  // namespace lockstep
