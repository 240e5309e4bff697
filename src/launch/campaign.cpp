#include "launch/campaign.h"

#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "comm/rank_environment.h"
#include "dialects/primus/translate.h"
#include "dialects/read.h"
#include "engine/stop_signals.h"
#include "launch/campaign_folder.h"
#include "launch/program.h"
#include "launch/signal_queue.h"
#include "mlperf/compliance.h"
#include "mlperf/report.h"
#include "recipe/yaml_writer.h"

namespace lockstep {
namespace {

constexpr const char* kMlperfMode = "mlperf.enabled=true";

Recipe read_campaign_recipe(const CampaignRequest& request) {
  std::vector<std::string> overrides = request.overrides;
  overrides.emplace_back(kMlperfMode);
  Findings findings;
  Recipe recipe = read_recipe(request.recipe, overrides, findings);
  if (recipe.seed > std::numeric_limits<int64_t>::max() - mlperf::kRunsInASubmission) {
    findings.error("out-of-range", recipe.origin("seed"), "leaves no room for ten seeds; lower it");
  }
  if (primus::skips_training(recipe)) {
    findings.error("contradiction", recipe.origin("data.train"),
                   "a campaign's runs must train; add skip_train=false");
  }
  findings.throw_if_errors<InputError>();

  // Each run reports the recipe's other findings itself.
  if (recipe.mlperf.log) {
    fmt::print(
        stderr, "{}\n",
        to_string(Finding{Severity::note, "no-effect", recipe.origin("mlperf.log"),
                          "has no effect: a campaign's logs are result_N.txt in its output"}));
  }
  return recipe;
}

std::string path_override(std::string_view key, const Path& path) {
  return fmt::format("{}={}", key, yaml_line(path.string()));
}

Command command_for_run(const CampaignRequest& request, const CampaignFolder& folder, int64_t run,
                        int64_t seed) {
  Command command{.arguments = {request.program, "train", request.recipe},
                  .descriptors = {{STDOUT_FILENO, STDERR_FILENO}}};
  std::vector<std::string>& arguments = command.arguments;
  arguments.insert(arguments.end(), request.overrides.begin(), request.overrides.end());
  arguments.insert(arguments.end(), {kMlperfMode, fmt::format("seed={}", seed),
                                     path_override("output", folder.output_of(run)),
                                     path_override("mlperf.log", folder.log_of(run))});
  if (request.ranks) arguments.insert(arguments.end(), {"--ranks", std::to_string(*request.ranks)});
  if (std::getenv("EXP") == nullptr) command.environment["EXP"] = request.recipe;
  return command;
}

/// Waits for the run, passing signals on to it. Throws if there was one.
ExitStatus supervise_run(const Command& command, int64_t run) {
  SignalQueue signals;
  Process process(command);
  int interrupt = 0;
  std::optional<ExitStatus> status;
  while (!(status = process.poll())) {
    const Signal signal = *signals.next(std::nullopt);
    if (signal.number == SIGCHLD) continue;
    interrupt = signal.number;
    // The terminal has signalled the run too.
    if (signal.sender != 0) process.send_signal(signal.number);
  }
  if (interrupt != 0) {
    throw Error("stopped by {} in run {}; the same command goes on from there",
                describe_signal(interrupt), run);
  }
  return *status;
}

/// After how many samples a run that failed aborted itself, if it had trained at all.
std::optional<int64_t> samples_at_abort(const Path& file, const ExitStatus& status) {
  if (status.code != 1 || !exists(file)) return std::nullopt;
  const mlperf::Log log = mlperf::read_log(file);
  const mlperf::Record* stop = log.find_last("run_stop");
  if (stop == nullptr || mlperf::metadata_of(*stop, "status") == "success") return std::nullopt;
  const Json samples = mlperf::metadata_of(*stop, "samples_count");
  if (!samples.is_number_integer() || samples <= 0) return std::nullopt;
  return samples.get<int64_t>();
}

/// A run that diverges must be counted, and one that a machine failed must not. The seed decides
/// the first, so only that happens again at the same sample.
void make_run(const CampaignRequest& request, CampaignFolder& folder, int64_t run, int64_t seed) {
  const auto attempt = [&] {
    folder.begin(run);
    fmt::print(stderr, "run {} (of 0 to {}) starts, with seed {}\n", run,
               mlperf::kRunsInASubmission - 1, seed);
    return supervise_run(command_for_run(request, folder, run, seed), run);
  };
  ExitStatus status = attempt();
  bool fails_by_itself = false;
  if (const std::optional<int64_t> samples = samples_at_abort(folder.log_of(run), status)) {
    status = attempt();
    fails_by_itself = samples_at_abort(folder.log_of(run), status) == samples;
  }
  if (status.succeeded() || fails_by_itself) return folder.end();
  const std::string message =
      fmt::format("run {} {}; once that is mended, the same command goes on from there", run,
                  to_string(status));
  if (status.code == kUnreadableStatus) throw InputError("{}", message);
  throw Error("{}", message);
}

void report_run(int64_t run, const Path& file, mlperf::Rulebook& rulebook) {
  const mlperf::Log log = mlperf::read_log(file);
  const mlperf::RunResult result = mlperf::result_of(log);
  if (!result.has_stopped) {
    throw Error("run {} ended without a run_stop in {}; the same command starts it over", run,
                file.string());
  }
  const Findings findings = mlperf::check_log(log, rulebook);
  fmt::print(stderr, "{}", mlperf::list_findings(findings));
  const std::string outcome =
      result.samples_to_converge
          ? fmt::format("converged after {} samples",
                        with_commas(static_cast<int64_t>(*result.samples_to_converge)))
          : "did not converge, and is kept";
  fmt::print(stderr, "run {} {}; its log {} the rules\n", run, outcome,
             findings.has_errors() ? "breaks" : "meets");
}

/// Official tools take the factor from this file, which exists only after a passed RCP check.
void keep_scaling_factor(const Path& folder, const mlperf::Rulebook& rulebook) {
  const mlperf::Verdict verdict = mlperf::check_convergence(folder, rulebook);
  const Path file = folder / mlperf::kScalingFile;
  const bool is_open = verdict.runs.front().division == "open";
  if (is_open || verdict.findings.has_errors() || verdict.scaling_factor == 1) {
    std::filesystem::remove(file);
  } else {
    write_atomically(file, Json{{"scaling_factor", verdict.scaling_factor}}.dump() + "\n");
  }
}

}  // namespace

mlperf::Verdict run_campaign(const CampaignRequest& request, mlperf::Rulebook& rulebook) {
  if (const auto environment = rank_environment(); environment && environment->size > 1) {
    throw InputError("a campaign starts its own ranks; start it once, with --ranks {}",
                     environment->size);
  }
  // Rules that are missing must not come to light only after the runs.
  rulebook.find(rulebook.first_rule_file());
  mlperf::read_reference_points(rulebook.reference_file());

  const Recipe recipe = read_campaign_recipe(request);
  CampaignFolder folder(recipe, request.ranks.value_or(1));
  for (int64_t run = 0; run < mlperf::kRunsInASubmission; ++run) {
    if (!folder.is_finished(run)) make_run(request, folder, run, recipe.seed + run);
    report_run(run, folder.log_of(run), rulebook);
  }
  keep_scaling_factor(folder.path(), rulebook);
  return mlperf::score_submission(folder.path(), rulebook);
}

}  // namespace lockstep
