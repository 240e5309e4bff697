#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "cli/commands.h"
#include "convert/difference.h"
#include "convert/inspection.h"
#include "convert/tp_plan/audit.h"
#include "convert/tp_plan/own_placement.h"

namespace lockstep {
namespace {

struct InspectFlags {
  std::string path;
  std::optional<std::string> other;
  std::optional<std::string> config;
  std::optional<std::string> tp_plan;
  std::optional<int64_t> degree;
  bool json = false;
};

/// One answer, for people and for programs.
struct InspectOutput {
  std::string text;
  Json json;
  bool passed = true;
};

InspectOutput audit_output(const InspectFlags& flags) {
  Findings findings;
  const tp::WrittenPlan plan = tp::read_plan(*flags.tp_plan, findings);
  const tp::Audit audit =
      tp::audit_plan(tp::read_shapes(flags.path), plan, flags.degree, std::move(findings));
  return {to_text(audit), to_json(audit), audit.passed()};
}

InspectOutput placement_output(const Path& path) {
  const OwnPlacement placement = own_placement(path);
  return {to_text(placement), to_json(placement)};
}

InspectOutput files_output(const Inspection& inspection) {
  InspectOutput output{to_text(inspection), to_json(inspection), inspection.is_whole()};
  if (!inspection.config) return output;
  const OwnPlacement placement = own_placement(*inspection.config);
  output.text += "\n" + to_text(placement);
  output.json["placement"] = to_json(placement).at("placement");
  return output;
}

InspectOutput inspect_output(const InspectFlags& flags) {
  if (flags.tp_plan) return audit_output(flags);
  if (flags.other) {
    const ModelDifference difference = compare_models(flags.path, *flags.other, flags.config);
    return {to_text(difference), to_json(difference), difference.are_equal()};
  }
  const std::optional<Inspection> inspection = inspect_files(flags.path, flags.config);
  if (inspection) return files_output(*inspection);
  if (flags.config) throw InputError("{} has no weights for --config to describe", flags.path);
  InspectOutput output = placement_output(flags.path);
  output.text = fmt::format("{} has a config, and no weights.\n{}", flags.path, output.text);
  output.json["format"] = "config";
  return output;
}

int inspect(const InspectFlags& flags) {
  const InspectOutput output = inspect_output(flags);
  if (flags.json) {
    print_json(output.json);
  } else {
    fmt::print("{}", output.text);
  }
  return output.passed ? 0 : 1;
}

}  // namespace

void add_inspect_command(CLI::App& app, Invocation& invocation) {
  constexpr int64_t kLargestDegree = 1 << 20;
  CLI::App* command = app.add_subcommand(
      "inspect", "Describe a model or dataset, compare two models, or audit a plan");
  command->footer("Example: lockstep inspect models/mixtral --tp-plan plan.json --tp 8");
  const auto flags = std::make_shared<InspectFlags>();
  command
      ->add_option("PATH", flags->path,
                   "A model, checkpoint, dataset, config.json or list of tensors")
      ->required();
  CLI::Option* plan = command->add_option("--tp-plan", flags->tp_plan,
                                          "Audit this transformers plan, in JSON or YAML");
  command->add_option("OTHER", flags->other, "A second model, to compare tensor by tensor")
      ->excludes(plan);
  command->add_option("--config", flags->config, "The model's config.json, instead of its own")
      ->excludes(plan);
  command->add_option("--tp", flags->degree, "The degree that the plan's splits must divide by")
      ->check(CLI::Range(int64_t{1}, kLargestDegree))
      ->needs(plan);
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->callback([flags, &invocation] { invocation.status = inspect(*flags); });
}

}  // namespace lockstep
