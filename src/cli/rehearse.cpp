#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <memory>

#include "check/inputs.h"
#include "check/rehearsal.h"
#include "cli/commands.h"
#include "cli/preflight.h"
#include "engine/console.h"
#include "tasks/registry.h"

namespace lockstep {
namespace {

struct RehearseFlags : RecipeFlags {
  bool full = false;
  bool json = false;
};

int rehearse(const RehearseFlags& flags) {
  Findings findings;
  const auto [written, ranks] = read_for_preflight(flags, findings);
  const Recipe recipe = without_absent_weights(written, findings);
  const std::unique_ptr<Task> task = plan_or_refuse(recipe, ranks, findings);
  Console(stderr).report(findings);
  const Rehearsal rehearsal(*task, recipe, flags.full ? Scale::full : Scale::small);
  const RehearsalReport report =
      rehearsal.run([](std::string_view message) { fmt::print(stderr, "{}\n", message); });
  if (flags.json) {
    print_json(to_json(report));
  } else {
    fmt::print("{}", to_string(report));
  }
  return report.passed() ? 0 : 1;
}

}  // namespace

void add_rehearse_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand(
      "rehearse", "Train a miniature of the run under its layout, and compare it with one rank");
  command->footer("Example: lockstep rehearse recipes/deepseek-v4-1t.yaml --ranks 1024");
  const auto flags = std::make_shared<RehearseFlags>();
  add_recipe_flags(*command, *flags);
  command->add_flag("--full", flags->full, "Keep the true degrees, layers, stages and experts");
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->callback([flags, &invocation] { invocation.status = rehearse(*flags); });
}

}  // namespace lockstep
