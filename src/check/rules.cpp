#include "check/rules.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/text.h"

namespace lockstep {
namespace {

/// Where the first of these keys that the user set stands; or else the last key.
Origin first_set(const Recipe& recipe, std::initializer_list<std::string_view> keys) {
  const auto* set = std::ranges::find_if(keys, [&](auto key) { return recipe.is_set(key); });
  return recipe.origin(set != keys.end() ? *set : *std::prev(keys.end()));
}

void check_switches(const Recipe& recipe, const Plan& plan, Findings& findings) {
  const bool has_experts =
      std::ranges::count(plan.model.params, MeshKind::expert, &ParamSpec::mesh) > 0;
  if (recipe.moe.force_balance && has_experts) {
    findings.warning("benchmark-switch", recipe.origin("moe.force_balance"),
                     "deals tokens to the experts in turn, whatever the routers say. That measures "
                     "speed, but the model will not learn to route; set it to false to train");
  }
  // A timed run cannot resume, so a checkpoint would save it nothing.
  if (recipe.checkpoint.every == 0 && !recipe.mlperf.enabled) {
    findings.warning("saving-off", recipe.origin("checkpoint.every"),
                     "no checkpoint is saved, so any failure loses the whole run; turn saving on "
                     "with checkpoint.every=500");
  }
}

struct Selection {
  int64_t elements = 0;
  int64_t tensors = 0;
  const ParamSpec* largest = nullptr;

  void add(const ParamSpec& spec) {
    elements += spec.elements();
    ++tensors;
    if (largest == nullptr || spec.elements() > largest->elements()) largest = &spec;
  }
};

void check_unsharded(const Recipe& recipe, const Plan& plan, Findings& findings) {
  constexpr int64_t kLarge = 750'000'000;  // With AdamW, 12 GB on every rank.
  const int ranks = plan.mesh.size(Axis::stage);
  Selection most;
  for (int stage = 0; ranks > 1 && stage < plan.pipeline.stages; ++stage) {
    Selection whole;
    for (const ParamId id : plan.params_of(stage)) {
      const ParamSpec& spec = plan.param(id);
      const Holding holding = plan.holding(id, stage * ranks);
      const bool is_whole = holding.shard_rows.size() * holding.columns == spec.elements();
      if (is_whole && spec.kind != ParamKind::buffer) whole.add(spec);
    }
    if (whole.elements > most.elements) most = whole;
  }
  if (most.elements < kLarge) return;
  findings.warning(
      "unsharded-parameters", recipe.origin("parallel.shard"),
      fmt::format("each of a stage's {} ranks keeps {} parameters whole, such as {} ({}), with "
                  "any optimizer state; {}",
                  ranks, with_commas(most.elements), most.largest->name,
                  with_commas(most.largest->elements()),
                  plan.mesh.size(Axis::data) > 1
                      ? "shard them with parallel.shard=-1"
                      : "the tensor ranks do not split them, so add ranks and parallel.shard=-1"));
}

void check_frozen(const Recipe& recipe, const Plan& plan, Findings& findings) {
  if (recipe.lora.rank || recipe.lora.from) return;  // Freezing is what was asked for.
  Selection frozen;
  for (const ParamSpec& spec : plan.model.params) {
    if (spec.kind == ParamKind::frozen) frozen.add(spec);
  }
  if (frozen.tensors == 0) return;
  findings.note("frozen-parameters", first_set(recipe, {"model.from", "model.config"}),
                fmt::format("{} parameters in {} tensors, such as {}, are frozen: the loss gives "
                            "them no gradient, so they keep their initial values",
                            with_commas(frozen.elements), frozen.tensors, frozen.largest->name));
}

/// One amount for each stage.
struct Loads {
  std::vector<double> amounts;

  size_t heaviest() const { return std::ranges::max_element(amounts) - amounts.begin(); }
  size_t lightest() const { return std::ranges::min_element(amounts) - amounts.begin(); }
  double over_mean(size_t stage) const {
    return amounts[stage] * std::ssize(amounts) / std::reduce(amounts.begin(), amounts.end());
  }
  /// Of the first stage over the second, in words.
  std::string excess(size_t stage, size_t other) const {
    const double percent = 100 * ((amounts[stage] / amounts[other]) - 1);
    return fmt::format("{:.0f}% {}", std::abs(percent), percent < 0 ? "less" : "more");
  }
};

int64_t layer_count(const StageCensus& stage) {
  int64_t count = 0;
  for (const LayerRange& range : stage.layers) count += range.last - range.first + 1;
  return count;
}

/// Whether the heaviest stage stands out, and has a layer whose move would even things out.
bool can_improve(const Loads& loads, const Census& census) {
  constexpr double kNoticeable = 1.1;
  const size_t heaviest = loads.heaviest();
  const int64_t layers = layer_count(census.stages[heaviest]);
  const double gap = loads.amounts[heaviest] - loads.amounts[loads.lightest()];
  return loads.over_mean(heaviest) > kNoticeable &&
         layers > std::ssize(census.stages[heaviest].layers) &&
         gap > 1.5 * loads.amounts[heaviest] / static_cast<double>(layers);
}

/// "7 layers plus mtp and head"
std::string describe_content(const StageCensus& stage) {
  std::string layers = counted(layer_count(stage), "layer");
  if (stage.other_units.empty()) return layers;
  return fmt::format("{} plus {}", layers, fmt::join(stage.other_units, " and "));
}

/// The setting to change first for a lower peak, and how.
std::pair<std::string_view, std::string_view> remedy_for(const Peak& peak, const Recipe& recipe) {
  const TrainSettings& train = recipe.train;
  if (2 * peak.state.total() > peak.bytes()) {
    return {"parallel.shard",
            recipe.parallel.shard < 0 ? "use more ranks" : "shard over more ranks"};
  }
  if (peak.open_gradients > peak.activations &&
      recipe.parallel.accumulation == Accumulation::whole) {
    return {"parallel.accumulation", "reduce the gradients after every micro-batch"};
  }
  if (train.recompute != Recompute::full || train.recompute_layers) {
    return {"train.recompute", "recompute more layers"};
  }
  if (train.micro_batch > 1) return {"train.micro_batch", "take fewer rows at once"};
  if (recipe.task == TaskKind::flux) return {"parallel.tensor", "spread each row over more ranks"};
  return {"data.seq_length", "spread each row over more tensor or context ranks"};
}

std::string describe_stages(const std::vector<size_t>& stages) {
  return fmt::format("stage{} {}", stages.size() > 1 ? "s" : "", fmt::join(stages, ", "));
}

}  // namespace

void check_settings(const Recipe& recipe, const Plan& plan, Findings& findings) {
  check_switches(recipe, plan, findings);
  check_unsharded(recipe, plan, findings);
  check_frozen(recipe, plan, findings);
}

void check_replays(const Recipe& recipe, const DataUse& use, Findings& findings) {
  constexpr double kManyPasses = 10;
  if (recipe.train.epochs || use.passes <= kManyPasses) return;
  const double steps_a_pass = static_cast<double>(use.steps) / use.passes;
  const bool repeats_order = recipe.data.megatron.samples.has_value();
  findings.warning(
      "data-replayed", recipe.origin("train.steps"),
      fmt::format("{} steps go through the data {} times: its {} rows last {:.1f} steps. The model "
                  "will learn them by heart; take fewer steps, {}, or ask for it with train.epochs",
                  with_commas(use.steps), with_commas(std::llround(use.passes)),
                  with_commas(use.rows_in_a_pass), steps_a_pass,
                  repeats_order ? "draw more samples from more data" : "add data"));
}

void check_balance(const Recipe& recipe, const Census& census, const Forecast& forecast,
                   Findings& findings) {
  constexpr double kCostly = 1.25;
  Loads parameters;
  Loads work;
  for (size_t stage = 0; stage < census.stages.size(); ++stage) {
    parameters.amounts.push_back(static_cast<double>(census.stages[stage].parameters));
    work.amounts.push_back(forecast.stages[stage].flops);
  }
  // A stage with many parameters and little work, such as an embedding's, is as it should be.
  const bool by_parameters =
      can_improve(parameters, census) && work.over_mean(parameters.heaviest()) > 1.05;
  if (!by_parameters && !can_improve(work, census)) return;
  const size_t heavy = (by_parameters ? parameters : work).heaviest();
  const size_t light = (by_parameters ? parameters : work).lightest();
  findings.add(
      {work.over_mean(heavy) > kCostly ? Severity::warning : Severity::note, "unbalanced-stages",
       first_set(recipe, {"parallel.stages", "parallel.pipeline"}),
       fmt::format("stage {} has {}, against {} on stage {}. That is {} in parameters and {} in "
                   "arithmetic, so the others wait for it; move layers off it, or take "
                   "parallel.stages from `lockstep fit`",
                   heavy, describe_content(census.stages[heavy]),
                   describe_content(census.stages[light]), light, parameters.excess(heavy, light),
                   work.excess(heavy, light))});
}

void check_memory(const Recipe& recipe, const Forecast& forecast, int64_t limit,
                  Findings& findings) {
  std::vector<size_t> too_large;
  std::vector<size_t> at_risk;
  const Peak* highest = &forecast.stages.front().peak;
  int64_t worst = 0;
  for (size_t index = 0; const StageForecast& stage : forecast.stages) {
    if (stage.peak.bytes() > limit) too_large.push_back(index);
    if (stage.worst_peak_bytes > limit) at_risk.push_back(index);
    if (stage.peak.bytes() > highest->bytes()) highest = &stage.peak;
    worst = std::max(worst, stage.worst_peak_bytes.value_or(0));
    ++index;
  }
  if (!too_large.empty()) {
    const auto [key, remedy] = remedy_for(*highest, recipe);
    findings.error(
        "out-of-memory", recipe.origin(key),
        fmt::format("a rank has {}, and {} would run out: it takes up to {}, in {}, of which {} is "
                    "weights, gradients and optimizer state; {}, or let `lockstep fit` search",
                    as_size(limit), describe_stages(too_large), as_size(highest->bytes()),
                    highest->action, as_size(highest->state.total()), remedy));
  } else if (!at_risk.empty()) {
    findings.note("uneven-routing", recipe.origin("parallel.expert"),
                  fmt::format("the run fits in {} while routing is balanced, but {} would take up "
                              "to {} if all tokens chose one rank's experts; leave some room, and "
                              "keep the experts balanced",
                              as_size(limit), describe_stages(at_risk), as_size(worst)));
  }
}

void check_verdict(const Recipe& recipe, const Verdict& verdict, Findings& findings) {
  if (verdict.kind == Verdict::Kind::sound) return;
  findings.error(std::string(name_of(verdict.kind)), recipe.origin("parallel"),
                 fmt::format("the ranks would hang or mix up their data. This is a fault in "
                             "Lockstep: please report it, and use another layout meanwhile.\n{}",
                             verdict.explanation));
}

}  // namespace lockstep
