#include <CLI/CLI.hpp>

#include <memory>

#include "base/error.h"
#include "check/check.h"
#include "cli/commands.h"
#include "cli/eval.h"
#include "cli/ranks.h"
#include "dialects/bare_config.h"
#include "dialects/primus/translate.h"
#include "dialects/read.h"
#include "engine/run.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

void check_first(const Task& task, const Recipe& recipe, const Ranks& ranks) {
  if (ranks.has_local_launcher()) return;  // It has done this.
  Findings findings;
  check_task(task, recipe, findings);
  findings.throw_if_errors<Error>();
  Console(ranks.is_first_process() ? stderr : nullptr).report(findings);
}

/// No process may touch the data before the clock runs, so what depends on it is refused only then.
int train_timed(const Recipe& recipe, const Ranks& ranks, const Invocation& invocation,
                Findings& findings) {
  const std::unique_ptr<Task> task =
      prepare_without_data(recipe, ranks.count(), Purpose::training, findings);
  TimedRun timed{read_disclosures(recipe, task->plan().mesh.layout(), Severity::error, findings)};
  check_timed_training(recipe, findings);
  foresee_timed_run(recipe, findings);
  findings.throw_if_errors<Error>();
  check_first(*task, recipe, ranks);
  timed.open_data = [&](Console& console) {
    Findings all = findings;
    prepare_data(recipe, *task, Purpose::training, all);
    Findings unseen;
    for (size_t index = findings.all().size(); index < all.all().size(); ++index) {
      unseen.add(all.all()[index]);
    }
    console.report(unseen);
  };
  return ranks.run(invocation, recipe, findings, [&](World& world, Console& console) {
    run_timed(*task, recipe, timed, world, console);
  });
}

int train(const RecipeFlags& flags, const Invocation& invocation) {
  const Ranks ranks(flags.ranks);
  Findings findings;
  const Recipe recipe = with_mlperf_target(
      with_batch_for(ranks.count(), read_recipe(flags.recipe, flags.overrides, findings)));
  if (primus::skips_training(recipe)) return run_evaluation(flags, invocation);
  if (recipe.mlperf.enabled) return train_timed(recipe, ranks, invocation, findings);
  // A launcher does this too, so it refuses before any rank starts and leaves the caches warm.
  const std::unique_ptr<Task> task =
      prepare_task(recipe, ranks.count(), Purpose::training, findings);
  check_first(*task, recipe, ranks);
  return ranks.run(invocation, recipe, findings, [&](World& world, Console& console) {
    run_training(*task, recipe, world, console);
  });
}

}  // namespace

void add_train_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand("train", "Train a recipe, or resume it");
  command->footer(
      "Example: lockstep train recipes/smollm2-finetune.yaml data.train=plays.txt --ranks 2");
  const auto flags = std::make_shared<RecipeFlags>();
  add_recipe_flags(*command, *flags);
  command->callback([flags, &invocation] { invocation.status = train(*flags, invocation); });
}

}  // namespace lockstep
