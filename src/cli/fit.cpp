#include "check/fit.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <cmath>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "check/inputs.h"
#include "cli/commands.h"
#include "cli/preflight.h"
#include "engine/console.h"

namespace lockstep {
namespace {

struct FitFlags : RecipeFlags {
  std::string memory;
  FitRequest request;
  bool json = false;
};

void search(const FitFlags& flags) {
  FitRequest request = flags.request;
  request.memory = parse_memory(flags.memory);
  Findings findings;
  const auto [written, ranks] = read_for_preflight(flags, findings);
  findings.throw_if_errors<InputError>();
  Console(stderr).report(findings);
  request.ranks = ranks;
  fmt::print(stderr, "tracing layouts; a large model on many ranks can take a minute or two\n");
  const FitReport report = fit(without_absent_weights(written, findings), request);
  if (flags.json) print_json(to_json(report));
  if (report.fits.empty()) throw Error("{}", explain_no_fit(report, written));
  if (!flags.json) fmt::print("{}", to_string(report));
}

void add_hardware_flags(CLI::App& command, Hardware& hardware) {
  const auto add = [&](const char* name, auto& value, const char* help) {
    command.add_option(name, value, help)
        ->check(CLI::Range(1e-3, 1e6))
        ->check([](const std::string& text) {
          return std::isnan(std::strtod(text.c_str(), nullptr)) ? "is not a number" : "";
        })
        ->capture_default_str()
        ->group("Cost model");
  };
  add("--tflops", hardware.tflops, "What a rank sustains");
  add("--node-size", hardware.node_size, "Ranks in a node");
  add("--node-bandwidth", hardware.node_gb_per_s, "GB/s that a rank sends within its node");
  add("--network-bandwidth", hardware.network_gb_per_s, "GB/s that a rank sends beyond it");
}

}  // namespace

void add_fit_command(CLI::App& app, Invocation& /*invocation*/) {
  CLI::App* command =
      app.add_subcommand("fit", "List the fastest layouts that fit the ranks and their memory");
  command->footer("Example: lockstep fit config.json precision=bf16 --ranks 64 --memory 80GB");
  const auto flags = std::make_shared<FitFlags>();
  add_recipe_flags(*command, *flags);
  command->get_option("--ranks")->required();
  command->add_option("--memory", flags->memory, "What one rank has, such as 80GB")->required();
  command->add_option("--top", flags->request.most_results, "How many layouts to list")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command->add_flag("--json", flags->json, "Print the result as JSON");
  add_hardware_flags(*command, flags->request.hardware);
  command->callback([flags] { search(*flags); });
}

}  // namespace lockstep
