#include "check/fit.h"

#include <algorithm>
#include <limits>
#include <variant>

#include "check/census.h"
#include "check/fit_candidates.h"
#include "check/forecast.h"
#include "check/workers.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

/// Null if it cannot run.
std::unique_ptr<Task> try_to_plan(const Recipe& recipe, int ranks) {
  Findings findings;
  std::unique_ptr<Task> task = plan_task(recipe, ranks, findings);
  return findings.has_errors() ? nullptr : std::move(task);
}

/// What a layout takes at least, whatever is recomputed.
struct Bounds {
  const Recipe* recipe = nullptr;
  int64_t bytes = 0;
  double seconds = kNever;
};

/// Of the first rank: masters, gradients, and the one slot that every optimizer has.
int64_t least_state_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const ParamId id : plan.params_of(0)) {
    const Holding holding = plan.holding(id, 0);
    const int64_t copies = plan.param(id).kind == ParamKind::trained ? 3 : 1;
    bytes += holding.shard_rows.size() * holding.columns * copies * int64_t{sizeof(float)};
  }
  return bytes;
}

/// From one micro-batch on the first stage with every layer recomputed. No setting keeps less, and
/// the backward passes alone then do the work that both passes do without recompute.
std::optional<Bounds> bounds_of(const Recipe& layout, const FitRequest& request) {
  Recipe recipe = layout;
  recipe.train.recompute = Recompute::full;
  recipe.optimizer.type = OptimizerKind::adamw;
  const std::unique_ptr<Task> task = try_to_plan(recipe, request.ranks);
  if (!task) return std::nullopt;
  const Plan& plan = task->plan();
  Bounds bounds{&layout, least_state_bytes(plan)};
  if (bounds.bytes > request.memory) return bounds;

  const Program program = make_programs(plan.pipeline, 1, Purpose::training).front();
  const RankTrace trace = trace_every_action({*task, recipe, 0, {program}});
  bounds.bytes += peak_of(trace).bytes() - trace.state.total();
  const std::vector<PhaseCost> costs = costs_of(trace, request.hardware);
  double seconds = 0;
  for (size_t index = 0; index < costs.size(); ++index) {
    const std::optional<Action>& action = trace.phases[index].action;
    const bool is_work = action && action->kind == Action::Kind::compute &&
                         action->passes.front().direction == Direction::backward;
    if (!is_work) continue;
    const double in_turn = costs[index].arithmetic + costs[index].blocking;
    // At best, pairing hides the shorter of the two behind the longer.
    seconds += plan.pipeline.pair_passes ? std::max(costs[index].arithmetic, in_turn / 2) : in_turn;
  }
  const int micro_batches = micro_batches_of(plan, recipe);
  bounds.seconds = seconds * micro_batches / (1 - bubble_of(plan.pipeline, micro_batches));
  return bounds;
}

double busy_seconds(const RankTrace& trace, const Hardware& hardware) {
  const std::vector<PhaseCost> costs = costs_of(trace, hardware);
  double seconds = 0;
  for (size_t index = 0; index < costs.size(); ++index) {
    const std::optional<Action>& action = trace.phases[index].action;
    if (!action || action->kind == Action::Kind::compute) seconds += costs[index].seconds();
  }
  return seconds;
}

enum class Misfit : uint8_t { cannot_run, too_large, too_slow };

/// Gives up at the first stage that is too large, or that alone takes longer than
/// `seconds_to_beat`.
std::variant<Fit, Misfit> measure(const Recipe& recipe, const FitRequest& request,
                                  double seconds_to_beat) {
  const std::unique_ptr<Task> task = try_to_plan(recipe, request.ranks);
  if (!task) return Misfit::cannot_run;
  const Plan& plan = task->plan();
  const std::vector<Program> programs = programs_of(plan, recipe);
  // Only Muon gives a later rank more to hold than the first of its kind.
  const bool has_owners = recipe.optimizer.type == OptimizerKind::muon;
  const std::vector<int> places = has_owners ? traced_places(plan) : places_of_each_kind(plan);
  Fit fit{recipe, plan.mesh.layout(), micro_batches_of(plan, recipe)};
  std::vector<RankTrace> first_ranks;
  for (int stage = 0; stage < plan.pipeline.stages; ++stage) {
    for (const int place : places) {
      const int rank = (stage * plan.mesh.size(Axis::stage)) + place;
      RankTrace trace = trace_step({*task, recipe, rank, {programs[stage]}});
      fit.peak_bytes = std::max(fit.peak_bytes, peak_of(trace).bytes());
      if (busy_seconds(trace, request.hardware) > seconds_to_beat) return Misfit::too_slow;
      if (fit.peak_bytes > request.memory) return Misfit::too_large;
      if (place == 0) first_ranks.push_back(std::move(trace));
    }
  }
  fit.step_seconds = time_step(first_ranks, plan.pipeline, request.hardware).end;
  return fit;
}

std::optional<Fit> with_least_recompute(Recipe recipe, const FitRequest& request,
                                        double seconds_to_beat) {
  for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
    recipe.train.recompute = recompute;
    std::variant<Fit, Misfit> result = measure(recipe, request, seconds_to_beat);
    if (Fit* fit = std::get_if<Fit>(&result)) return std::move(*fit);
    if (std::get<Misfit>(result) == Misfit::too_slow) break;
  }
  return std::nullopt;
}

/// Measures the most promising first, and passes over those that cannot make the list.
std::vector<Fit> best_fits(std::vector<Bounds> hopeful, const FitRequest& request) {
  std::ranges::stable_sort(hopeful, {}, &Bounds::seconds);
  std::vector<Fit> best;
  // In batches, so that the result does not depend on which thread is quicker.
  constexpr size_t kBatch = 8;
  for (size_t first = 0; first < hopeful.size(); first += kBatch) {
    const bool is_full = std::cmp_equal(best.size(), request.most_results);
    const double to_beat = is_full ? best.back().step_seconds : kNever;
    if (hopeful[first].seconds > to_beat) break;
    std::vector<std::optional<Fit>> fits(std::min(kBatch, hopeful.size() - first));
    for_each_in_parallel(fits.size(), [&](size_t index) {
      fits[index] = with_least_recompute(*hopeful[first + index].recipe, request, to_beat);
    });
    for (std::optional<Fit>& fit : fits) {
      if (fit) best.push_back(std::move(*fit));
    }
    std::ranges::stable_sort(best, {}, &Fit::step_seconds);
    best.resize(std::min<size_t>(best.size(), request.most_results));
  }
  return best;
}

}  // namespace

FitReport fit(const Recipe& recipe, const FitRequest& request) {
  const Recipe plain = without_layout(recipe);
  Findings findings;
  const std::unique_ptr<Task> whole = plan_or_refuse(plain, 1, findings);
  const std::vector<Recipe> layouts =
      layouts_to_try(plain, whole->plan().model, request.ranks, request.hardware.node_size);
  std::vector<std::optional<Bounds>> all_bounds(layouts.size());
  for_each_in_parallel(layouts.size(), [&](size_t index) {
    all_bounds[index] = bounds_of(layouts[index], request);
  });

  FitReport report{request, recipe.train.global_batch * tokens_in_row(recipe)};
  std::vector<Bounds> hopeful;
  for (const std::optional<Bounds>& bounds : all_bounds) {
    if (!bounds) continue;
    ++report.layouts_tried;
    report.least_bytes = std::min(bounds->bytes, report.least_bytes.value_or(bounds->bytes));
    if (bounds->bytes <= request.memory) hopeful.push_back(*bounds);
  }
  report.fits = best_fits(std::move(hopeful), request);
  for (Fit& found : report.fits) found.overrides = overrides_for(found.recipe, recipe);
  return report;
}

}  // namespace lockstep
