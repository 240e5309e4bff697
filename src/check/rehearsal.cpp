#include "check/rehearsal.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "base/error.h"
#include "base/table.h"
#include "base/text.h"
#include "check/rehearsal_recipe.h"
#include "optim/muon_plan.h"

namespace lockstep {
namespace {

int ranks_of(const Layout& layout) { return Mesh(layout).size(Axis::world); }

/// Caps that shrink with a rank's parameters still cut Muon's work into several rounds.
void scale_muon_caps(MuonSettings& muon, const Plan& large, const Plan& small,
                     Replacements& replacements) {
  const auto per_rank = [](const Plan& plan) {
    return static_cast<double>(plan.model.trained_elements()) / plan.mesh.size(Axis::world);
  };
  const double ratio = per_rank(small) / per_rank(large);
  for (double* cap : {&muon.gather_gb, &muon.newton_schulz_gb, &muon.update_gb}) *cap *= ratio;
  replacements.add({"Muon's memory caps", "as set", fmt::format("{:.2g} of that", ratio)});
}

/// Muon would turn these matrices' rounding errors into whole steps, which no two runs share.
std::vector<std::string> matrices_without_signal(const Capture& run, const Declarations& model,
                                                 const OptimizerSettings& optimizer) {
  constexpr double kNoise = 1e-6;  // Of the global norm.
  std::vector<std::string> names;
  for (size_t id = 0; optimizer.type == OptimizerKind::muon && id < model.params.size(); ++id) {
    if (!is_for_muon(model.params[id], optimizer.muon)) continue;
    const auto norm = run.first_gradients[id].norm().item<double>();
    if (norm < kNoise * run.steps.front().grad_norm) names.push_back(model.params[id].name);
  }
  return names;
}

Json difference_json(const Difference& difference) {
  return {{"name", difference.name}, {"error", difference.error}, {"allowed", difference.allowed}};
}

std::string describe_tolerances() {
  return fmt::format(
      "Losses and gradient norms {:g}. Weights and buffers {:g}. Each first gradient {:g} of its "
      "norm, plus {:g} of the global norm. Muon's matrices {:g}% of their updates' norm. Copies on "
      "other ranks, and all that is resumed, bit for bit.",
      tolerance::kLoss, tolerance::kWeight, tolerance::kGradient, tolerance::kGradientFloor,
      100 * tolerance::kMuonUpdate);
}

std::string describe_outcome(const RehearsalReport& report) {
  if (report.breakdown) return fmt::format("FAILED: the ranks stopped.\n{}\n", *report.breakdown);
  const Comparison& comparison = report.comparison;
  const std::optional<Difference> first = comparison.first_failure();
  if (!first) {
    return fmt::format("Passed: {} match one rank. Nearest to its limit: {}.\n",
                       counted(comparison.tensors, "tensor"), to_string(comparison.worst()));
  }
  std::string text = fmt::format("FAILED: {}.\n", to_string(*first));
  if (const auto tensor = comparison.first_failed_tensor(); tensor && !first->param) {
    text += fmt::format("The first tensor: {}.\n", to_string(*tensor));
  }
  return text + "Do not train with this layout. This is a fault in Lockstep: please report it.\n";
}

}  // namespace

Rehearsal::Rehearsal(const Task& task, const Recipe& recipe, Scale scale) {
  const Layout& true_layout = task.plan().mesh.layout();
  layout_ = scale == Scale::full ? true_layout : smallest_like(true_layout, task.plan().model);
  replacements_.add(
      {"ranks", std::to_string(ranks_of(true_layout)), std::to_string(ranks_of(layout_))});
  recipe_ = rehearsal_recipe(recipe, true_layout, layout_, scale, replacements_);
  const TaskMaker make_task = task.miniature(recipe_, scale, replacements_);
  Findings findings;
  task_ = make_task(recipe_, ranks_of(layout_), findings);
  if (recipe_.optimizer.type == OptimizerKind::muon) {
    scale_muon_caps(recipe_.optimizer.muon, task.plan(), task_->plan(), replacements_);
  }
  reference_task_ = make_task(on_one_rank(recipe_, layout_), 1, findings);
  if (findings.has_errors()) {
    throw Error("this recipe cannot be shrunk{}; in its miniature Lockstep {}",
                scale == Scale::small ? " this far, so try --full" : "",
                findings.describe_errors());
  }
}

RehearsalReport Rehearsal::run(const std::function<void(std::string_view)>& say,
                               const Intercept& intercept) const {
  RehearsalReport report{.layout = layout_,
                         .steps = recipe_.train.steps,
                         .resumed_after = recipe_.train.steps / 2,
                         .replacements = replacements_};
  say("training on one rank");
  Recipe recipe = recipe_;
  const auto train_one_rank = [&] {
    const Recipe single = on_one_rank(recipe, layout_);
    return capture_run({{*reference_task_, single}});
  };
  Capture reference = train_one_rank();
  const std::vector<std::string> idle =
      matrices_without_signal(reference, task_->plan().model, recipe.optimizer);
  if (!idle.empty()) {
    std::ranges::copy(idle, std::back_inserter(recipe.optimizer.muon.adamw));
    report.replacements.add({fmt::format("{} with no gradient, as {}",
                                         counted(std::ssize(idle), "matrix", "matrices"), idle[0]),
                             "Muon", "AdamW"});
    reference = train_one_rank();
  }
  say(fmt::format("training on {}", counted(ranks_of(layout_), "thread rank")));
  try {
    const Capture candidate = capture_run({{*task_, recipe, report.resumed_after, intercept},
                                           {*task_, recipe, std::nullopt, intercept}},
                                          &reference);
    report.comparison = compare_runs(reference, candidate, task_->plan().model, recipe.optimizer);
    report.settled_ties = std::ssize(candidate.settled_ties);
  } catch (const Error& error) {
    report.breakdown = error.what();
  }
  return report;
}

std::string to_string(const RehearsalReport& report) {
  using enum Table::Align;
  Table changes{{left, right, left}, {{"Changed", "From", "To"}}};
  for (const auto& [what, from, to] : report.replacements.all()) {
    changes.rows.push_back({what, from, to});
  }
  std::string text = to_string(changes) + "\n";
  text += labelled(
      "Run", fmt::format("{} on {} ({}), saved and resumed after step {}, against "
                         "one rank with no recompute.",
                         counted(report.steps, "step"), counted(ranks_of(report.layout), "rank"),
                         to_string(report.layout), report.resumed_after));
  text += labelled("Tolerances", describe_tolerances());
  if (report.settled_ties > 0) {
    text += labelled("Near ties", fmt::format("Rounding flipped {}, within a margin of {:g}. That "
                                              "is no fault, and one rank's choice was taken.",
                                              counted(report.settled_ties, "routing choice"),
                                              tolerance::kTieMargin));
  }
  return text + "\n" + describe_outcome(report);
}

Json to_json(const RehearsalReport& report) {
  const Comparison& comparison = report.comparison;
  const auto or_null = [](const std::optional<Difference>& difference) {
    return difference ? difference_json(*difference) : Json();
  };
  Json json{{"passed", report.passed()},
            {"ranks", ranks_of(report.layout)},
            {"layout", to_json(report.layout)},
            {"steps", report.steps},
            {"resumed_after", report.resumed_after},
            {"tensors_compared", comparison.tensors},
            {"worst", report.breakdown ? Json() : difference_json(comparison.worst())},
            {"first_difference", or_null(comparison.first_failure())},
            {"first_tensor", or_null(comparison.first_failed_tensor())},
            {"breakdown", report.breakdown ? Json(*report.breakdown) : Json()},
            {"near_ties", report.settled_ties},
            {"tolerances",
             {{"loss", tolerance::kLoss},
              {"weight", tolerance::kWeight},
              {"gradient", tolerance::kGradient},
              {"gradient_floor", tolerance::kGradientFloor},
              {"muon_update", tolerance::kMuonUpdate},
              {"tie_margin", tolerance::kTieMargin}}},
            {"changes", Json::array()}};
  for (const auto& [what, from, to] : report.replacements.all()) {
    json["changes"].push_back({{"what", what}, {"from", from}, {"to", to}});
  }
  return json;
}

}  // namespace lockstep
