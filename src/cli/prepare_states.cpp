#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "cli/prepare.h"
#include "cli/progress_bar.h"
#include "cli/ranks.h"
#include "dialects/read.h"
#include "tasks/dflash/dumping.h"

namespace lockstep {
namespace {

struct StatesFlags : RecipeFlags {
  dflash::DumpPart part;
};

int prepare_states(const StatesFlags& flags, const Invocation& invocation) {
  if (flags.part.index >= flags.part.count) {
    throw InputError("--part is {}, but {} parts are numbered 0 to {}", flags.part.index,
                     flags.part.count, flags.part.count - 1);
  }
  Findings findings;
  const Recipe recipe = read_recipe(flags.recipe, flags.overrides, findings);
  const Ranks ranks(flags.ranks || rank_environment() ? flags.ranks : replica_ranks(recipe));
  const dflash::Dumping dumping(recipe, ranks.count(), findings);
  return ranks.run(invocation, recipe, findings, [&](World& world, Console& /*console*/) {
    std::optional<ProgressBar> bar;
    const dflash::DumpProgress result =
        dumping.run(world, flags.part, [&](const dflash::DumpProgress& progress) {
          if (progress.written == 0) return;
          if (!bar) bar.emplace();
          bar->show(static_cast<double>(progress.done) / static_cast<double>(progress.samples),
                    progress.bytes / progress.written * progress.samples);
        });
    bar.reset();
    if (world.rank() > 0) return;
    fmt::print(
        "Dumped {} ({}) into {}; {} were there already.\nTrain on it with draft.states=offline\n",
        counted(result.written, "sample"), as_size(result.bytes), *recipe.draft.dump,
        with_commas(result.done - result.written));
  });
}

}  // namespace

void add_prepare_states_command(CLI::App& prepare, Invocation& invocation) {
  CLI::App* command = prepare.add_subcommand(
      "states", "Dump the target's hidden states for a draft's data, into draft.dump");
  command->footer("Example: lockstep prepare states recipes/smollm2-dflash.yaml draft.dump=states");
  const auto flags = std::make_shared<StatesFlags>();
  add_recipe_flags(*command, *flags);
  command->add_option("--parts", flags->part.count, "How many commands share the work")
      ->check(CLI::PositiveNumber);
  command->add_option("--part", flags->part.index, "Which of them this is, from 0")
      ->check(CLI::NonNegativeNumber);
  command->callback(
      [flags, &invocation] { invocation.status = prepare_states(*flags, invocation); });
}

}  // namespace lockstep
