#include "check/check.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <memory>

#include "base/error.h"
#include "check/report.h"
#include "cli/commands.h"
#include "cli/preflight.h"

namespace lockstep {
namespace {

struct CheckFlags : RecipeFlags {
  std::optional<std::string> memory;
  std::optional<std::string> html;
  bool strict = false;
  bool json = false;
  Changes changes = Changes::refused;
};

/// A slip of the hand must not cost the recipe.
void require_replaceable(const Path& page) {
  if (page.empty()) throw InputError("--html needs the name of a file, such as check.html");
  if (!exists(page) || page.extension() == ".html" || page.extension() == ".htm") return;
  if (is_regular_file(page) && file_size(page) == 0) return;
  throw InputError("--html would replace {}, which is no page; name a file that ends in .html",
                   page.string());
}

int check(const CheckFlags& flags) {
  if (flags.html) require_replaceable(*flags.html);
  const std::optional<int64_t> memory =
      flags.memory ? std::optional(parse_memory(*flags.memory)) : std::nullopt;
  Findings findings;
  const auto [recipe, ranks] = read_for_preflight(flags, findings);
  const CheckReport report =
      check_recipe(recipe, ranks, memory, std::move(findings), flags.changes);
  const bool fails = report.findings.has_errors() ||
                     (flags.strict && report.findings.count(Severity::warning) > 0);
  if (flags.json) {
    Json result{{"passed", !fails}};
    result.update(to_json(report));
    print_json(result);
  } else {
    fmt::print("{}", to_string(report));
  }
  if (flags.html) write_atomically(*flags.html, to_html(report));
  return fails ? 1 : 0;
}

}  // namespace

void add_check_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand(
      "check", "Predict a run's memory and traffic, and find its faults, without running it");
  command->footer("Example: lockstep check recipes/deepseek-v4-1t.yaml --ranks 1024 --memory 80GB");
  const auto flags = std::make_shared<CheckFlags>();
  add_recipe_flags(*command, *flags);
  command->add_option("--memory", flags->memory, "What one rank has, such as 80GB");
  command->add_flag("--strict", flags->strict, "Fail on warnings too");
  command->add_flag_callback(
      "--accept-changes", [flags] { flags->changes = Changes::accepted; },
      "Check the run as `train` would resume it with this flag");
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->add_option("--html", flags->html, "Also write it as a page to this file");
  command->callback([flags, &invocation] { invocation.status = check(*flags); });
}

}  // namespace lockstep
