#include "cli/commands.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/json_text.h"
#include "check/check.h"

namespace lockstep {

void add_recipe_flags(CLI::App& command, RecipeFlags& flags) {
  command.add_option("RECIPE", flags.recipe, "A native recipe, another tool's, or a config.json")
      ->required();
  command.add_option("OVERRIDES", flags.overrides, "key=value, where the value is YAML");
  command.add_option("--ranks", flags.ranks, "How many ranks")->check(CLI::Range(1, kMostRanks));
}

void print_json(const Json& result) { fmt::print("{}\n", json_text(result)); }

}  // namespace lockstep
