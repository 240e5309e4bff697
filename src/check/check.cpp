#include "check/check.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "check/inputs.h"
#include "dialects/primus/translate.h"
#include "engine/output.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

/// Null unless the plan can run. Errors in other keys, which leave their defaults, do not stop it.
std::unique_ptr<Task> plan_apart(const Recipe& recipe, CheckReport& report) {
  Findings of_plan;
  std::unique_ptr<Task> task = plan_task(recipe, report.ranks, of_plan);
  // A default that stands in for an unreadable size or degree need not divide.
  const bool has_stand_ins = std::ranges::any_of(report.findings.all(), [](const Finding& finding) {
    return finding.code == "wrong-type" || finding.code == "out-of-range";
  });
  for (const Finding& finding : of_plan.all()) {
    if (!has_stand_ins || finding.code != "layout-indivisible") report.findings.add(finding);
  }
  if (task) report.parameters = take_census(task->plan(), recipe.optimizer).all;
  return of_plan.has_errors() ? nullptr : std::move(task);
}

}  // namespace

CheckReport check_recipe(const Recipe& recipe, int ranks, std::optional<int64_t> memory,
                         Findings findings, Changes changes) {
  CheckReport report{recipe, ranks, memory, std::move(findings)};
  const bool is_misread = report.findings.has_errors();
  check_output(recipe, report.findings);
  const Recipe local =
      without_absent_evaluation(without_absent_weights(recipe, report.findings), report.findings);
  const std::unique_ptr<Task> task = plan_apart(local, report);
  if (!task) return report;

  const Purpose purpose = primus::skips_training(recipe) ? Purpose::evaluation : Purpose::training;
  if (!is_misread && look_at_inputs(*task, local, report.findings)) {
    check_against_data(local, *task, purpose, report.findings);
  } else if (purpose == Purpose::training && !local.train.epochs) {
    check_against_steps(local, *task, local.train.steps, report.findings);
  }
  if (!is_misread) look_at_checkpoint(*task, recipe, report.findings, changes);
  RunOutlook& outlook = report.outlook.emplace(check_task(*task, local, report.findings));
  add_worst_case(outlook.forecast, *task, local, programs_of(task->plan(), local));
  if (memory) check_memory(local, outlook.forecast, *memory, report.findings);
  return report;
}

RunOutlook check_task(const Task& task, const Recipe& recipe, Findings& findings) {
  const Plan& plan = task.plan();
  RunOutlook outlook{.mesh = plan.mesh,
                     .pipeline = plan.pipeline,
                     .census = take_census(plan, recipe.optimizer),
                     .forecast = forecast_step(task, recipe, programs_of(plan, recipe)),
                     .data = data_use(task, recipe)};
  check_verdict(recipe, outlook.forecast.verdict, findings);
  check_settings(recipe, plan, findings);
  check_balance(recipe, outlook.census, outlook.forecast, findings);
  if (outlook.data) check_replays(recipe, *outlook.data, findings);
  return outlook;
}

int least_ranks(const Recipe& recipe) {
  const ParallelSettings& parallel = recipe.parallel;
  const auto capped = [](int64_t ranks) { return std::clamp<int64_t>(ranks, 1, kMostRanks); };
  const int64_t dense = capped(parallel.tensor * parallel.context) * capped(parallel.shard);
  const int64_t stage = capped(std::lcm(capped(dense), parallel.expert));
  return static_cast<int>(capped(parallel.pipeline * stage));
}

}  // namespace lockstep
