#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "formats/python_packages.h"
#include "launch/campaign.h"
#include "launch/program.h"
#include "mlperf/compliance.h"
#include "mlperf/report.h"
#include "recipe/finding_report.h"

namespace lockstep {
namespace {

struct MlperfFlags : RecipeFlags {
  std::vector<std::string> logs;
  std::string folder;
  std::optional<std::string> rules;
  std::string ruleset{mlperf::kDefaultRuleset};
  bool json = false;
};

mlperf::Rulebook open_rulebook(const MlperfFlags& flags) {
  if (flags.rules) return {*flags.rules, flags.ruleset};
  if (const std::optional<Path> package = find_python_package("mlperf_logging")) {
    return {*package, flags.ruleset};
  }
  throw InputError(
      "MLCommons' rules are not installed; run `./run exec pip install mlperf-logging`, or name a "
      "copy of its folder mlperf_logging with --rules");
}

/// Prints the result as JSON, or the text and a last line with the verdict. Returns the status.
int conclude(Json result, const std::string& text, const Findings& findings,
             const mlperf::Rulebook& rulebook, const MlperfFlags& flags) {
  const bool passed = !findings.has_errors();
  if (flags.json) {
    result.update({{"ruleset", rulebook.ruleset()}, {"rules", rulebook.folder().string()}});
    print_json(result);
  } else {
    fmt::print("{}{} ruleset {} of {}: {}\n", text, passed ? "Passed" : "Failed",
               rulebook.ruleset(), rulebook.folder().string(), count_findings(findings));
  }
  return passed ? 0 : 1;
}

int check_logs(const MlperfFlags& flags) {
  mlperf::Rulebook rulebook = open_rulebook(flags);
  Findings all;
  Json logs = Json::array();
  std::string text;
  for (const std::string& file : flags.logs) {
    const Findings findings = mlperf::check_log(mlperf::read_log(file), rulebook);
    all.add_all(findings);
    logs.push_back({{"file", file}, {"passed", !findings.has_errors()}});
    text += mlperf::list_findings(findings);
    if (flags.logs.size() > 1) {
      text += fmt::format("{}: {}\n", file, findings.has_errors() ? "failed" : "passed");
    }
  }
  const Json result{{"passed", !all.has_errors()}, {"findings", to_json(all)}, {"logs", logs}};
  return conclude(result, text, all, rulebook, flags);
}

int check_rcp(const MlperfFlags& flags) {
  const mlperf::Rulebook rulebook = open_rulebook(flags);
  const mlperf::Verdict verdict = mlperf::check_convergence(flags.folder, rulebook);
  return conclude(to_json(verdict), to_string(verdict), verdict.findings, rulebook, flags);
}

int conclude_score(const mlperf::Verdict& verdict, const mlperf::Rulebook& rulebook,
                   const MlperfFlags& flags) {
  Json result = to_json(verdict);
  result["minutes"] = verdict.minutes ? Json(*verdict.minutes) : Json();
  return conclude(result, to_string(verdict), verdict.findings, rulebook, flags);
}

int score_results(const MlperfFlags& flags) {
  mlperf::Rulebook rulebook = open_rulebook(flags);
  return conclude_score(mlperf::score_submission(flags.folder, rulebook), rulebook, flags);
}

int make_campaign(const MlperfFlags& flags) {
  mlperf::Rulebook rulebook = open_rulebook(flags);
  const CampaignRequest request{this_program(), flags.recipe, flags.overrides, flags.ranks};
  return conclude_score(run_campaign(request, rulebook), rulebook, flags);
}

}  // namespace

void add_mlperf_command(CLI::App& app, Invocation& invocation) {
  CLI::App* parent =
      app.add_subcommand("mlperf", "Check, score and make runs of MLPerf Training's flux1");
  parent->footer("Example: lockstep mlperf score results/flux1");
  parent->require_subcommand(1);
  const auto flags = std::make_shared<MlperfFlags>();
  parent->add_option("--rules", flags->rules,
                     "A folder like MLCommons' mlperf_logging; by default, the installed package");
  parent->add_option("--ruleset", flags->ruleset, "The rules' version")->capture_default_str();
  parent->add_flag("--json", flags->json, "Print the result as JSON");
  const auto add = [&](const char* name, const char* purpose, const char* example,
                       int (*action)(const MlperfFlags&)) {
    CLI::App* command = parent->add_subcommand(name, purpose)->fallthrough();
    command->footer(fmt::format("Example: lockstep mlperf {} {}", name, example));
    command->callback([flags, action, &invocation] { invocation.status = action(*flags); });
    return command;
  };
  constexpr const char* kFolderHelp = "Holds a result_N.txt for each run";
  add("check", "Check logs against the rules", "results/flux1/result_0.txt", check_logs)
      ->add_option("LOG", flags->logs, "A run's output, with its :::MLLOG lines")
      ->required();
  add("rcp", "Compare the runs' convergence with the reference's", "results/flux1", check_rcp)
      ->add_option("DIR", flags->folder, kFolderHelp)
      ->required();
  add("score", "Check a submission's runs, and give its time", "results/flux1", score_results)
      ->add_option("DIR", flags->folder, kFolderHelp)
      ->required();
  add_recipe_flags(
      *add("campaign", "Make a submission's ten runs, or go on with them, and score them",
           "recipes/flux-mlperf.yaml output=results/flux1 --ranks 8", make_campaign),
      *flags);
}

}  // namespace lockstep
