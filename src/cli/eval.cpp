#include "cli/eval.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <cmath>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "dialects/read.h"
#include "engine/console.h"
#include "engine/metrics_log.h"
#include "engine/scored_weights.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

struct EvalFlags : RecipeFlags {
  bool json = false;
};

void print_result(const EvalReport& report, const std::string& weights, const EvalFlags& flags) {
  if (!flags.json) {
    fmt::print("eval loss {:.6f} over {} samples ({} targets) with {}\n", report.loss,
               with_commas(report.counts.samples), with_commas(report.counts.terms.front()),
               weights);
    if (!report.metrics.empty()) fmt::print("{}\n", describe_metrics(report.metrics));
    return;
  }
  Json result = to_json(report);
  result.erase("step");
  result["weights"] = weights;
  print_json(result);
}

int eval(const EvalFlags& flags, const Invocation& invocation) {
  const Ranks ranks(flags.ranks);
  Findings findings;
  const Recipe recipe = recipe_for_evaluation(read_recipe(flags.recipe, flags.overrides, findings),
                                              ranks.count(), findings);
  std::unique_ptr<Task> task = prepare_task(recipe, ranks.count(), Purpose::evaluation, findings);
  return ranks.run(invocation, recipe, findings, [&](World& world, Console& console) {
    Findings damage;
    const Recipe sound = past_damaged_checkpoints(recipe, Groups(task->plan(), world), damage);
    console.report(damage);
    if (initial_weights_of(sound) != initial_weights_of(recipe)) {
      task = prepare_task(sound, ranks.count(), Purpose::evaluation, findings);
    }
    const std::string weights = initial_weights_of(sound).value_or("fresh weights");
    console.say(fmt::format("scoring {}", weights));
    const EvalReport report = evaluate_initial_weights(*task, sound, world);
    if (world.rank() > 0) return;
    print_result(report, weights, flags);
    if (!std::isfinite(report.loss)) throw Error("{}", kEvalLossNotFinite);
  });
}

}  // namespace

int run_evaluation(const RecipeFlags& flags, const Invocation& invocation) {
  return eval({flags}, invocation);
}

void add_eval_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand(
      "eval", "Score the newest checkpoint in the recipe's output, or else model.from");
  command->footer("Example: lockstep eval recipes/smollm2-finetune.yaml data.eval=held-out.txt");
  const auto flags = std::make_shared<EvalFlags>();
  add_recipe_flags(*command, *flags);
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->callback([flags, &invocation] { invocation.status = eval(*flags, invocation); });
}

}  // namespace lockstep
