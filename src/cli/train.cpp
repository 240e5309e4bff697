#include <CLI/CLI.hpp>

#include <memory>
#include <string_view>

#include "base/error.h"
#include "check/check.h"
#include "cli/commands.h"
#include "cli/eval.h"
#include "cli/ranks.h"
#include "dialects/bare_config.h"
#include "dialects/primus/translate.h"
#include "dialects/read.h"
#include "engine/resume.h"
#include "engine/run.h"
#include "engine/stop_signals.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

struct TrainFlags : RecipeFlags {
  int restarts = 0;
  Changes changes = Changes::refused;
};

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

/// A checkpoint has the model's config and tokenizer too, so it can stand in for a lost model.
std::unique_ptr<Task> prepare_to_train(const Recipe& recipe, int ranks, Findings& findings) {
  const Findings of_recipe = findings;
  try {
    return prepare_task(recipe, ranks, Purpose::training, findings);
  } catch (const InputError&) {
    const std::optional<Recipe> self_contained = without_lost_model(recipe);
    if (!self_contained || of_recipe.has_errors()) throw;
    findings = of_recipe;
    findings.note("model-source", recipe.origin("model.from"),
                  fmt::format("{} cannot be found, so its files are taken from {}",
                              *recipe.model.from, *self_contained->model.from));
    return prepare_task(*self_contained, ranks, Purpose::training, findings);
  }
}

void refuse_resuming_flags(const TrainFlags& flags, std::string_view run) {
  if (flags.restarts == 0 && flags.changes == Changes::refused) return;
  throw InputError("{} never resumes; leave out {}", run,
                   flags.restarts > 0 ? "--restarts" : "--accept-changes");
}

int train(const TrainFlags& flags, const Invocation& invocation) {
  const Ranks ranks(flags.ranks, flags.restarts);
  Findings findings;
  const Recipe recipe = with_mlperf_target(
      with_batch_for(ranks.count(), read_recipe(flags.recipe, flags.overrides, findings)));
  if (primus::skips_training(recipe)) {
    refuse_resuming_flags(flags, "a recipe that skips training");
    return run_evaluation(flags, invocation);
  }
  if (recipe.mlperf.enabled) {
    refuse_resuming_flags(flags, "a timed run");
    return train_timed(recipe, ranks, invocation, findings);
  }
  // A launcher does this too, so it refuses before any rank starts and leaves the caches warm.
  const std::unique_ptr<Task> task = prepare_to_train(recipe, ranks.count(), findings);
  check_first(*task, recipe, ranks);
  Ending ending;
  const int status = ranks.run(invocation, recipe, findings, [&](World& world, Console& console) {
    ending = run_training(*task, recipe, world, console, flags.changes);
  });
  return status == 0 && ending.signal ? status_after_signal(*ending.signal) : status;
}

}  // namespace

void add_train_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand("train", "Train a recipe, or resume it");
  command->footer(
      "Example: lockstep train recipes/smollm2-finetune.yaml data.train=plays.txt --ranks 2");
  const auto flags = std::make_shared<TrainFlags>();
  add_recipe_flags(*command, *flags);
  command->add_option("--restarts", flags->restarts, "How often to resume after a rank fails")
      ->check(CLI::NonNegativeNumber);
  command->add_flag_callback(
      "--accept-changes", [flags] { flags->changes = Changes::accepted; },
      "Resume although the recipe's mathematics differs from the checkpoint's");
  command->callback([flags, &invocation] { invocation.status = train(*flags, invocation); });
}

}  // namespace lockstep
