#include "mlperf/submission.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/text.h"
#include "mlperf/compliance.h"
#include "mlperf/rules/values.h"
#include "recipe/values.h"

namespace lockstep::mlperf {
namespace {

/// Sorts after every real run, and so is the one that the olympic mean drops.
constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr size_t kLeastRunsForAMean = 3;

std::vector<Log> read_logs(const Path& folder) {
  std::vector<Log> logs;
  for (const Path& file : result_files(folder)) logs.push_back(read_log(file));
  if (logs.empty()) {
    throw InputError("{} has no result_*.txt; name the folder that holds the runs' logs",
                     folder.string());
  }
  return logs;
}

Verdict with_runs(const std::vector<Log>& logs) {
  Verdict verdict;
  for (const Log& log : logs) verdict.runs.push_back(result_of(log));
  return verdict;
}

void check_count_and_seeds(const Path& folder, Severity severity, Verdict& verdict) {
  if (std::ssize(verdict.runs) != kRunsInASubmission) {
    verdict.findings.add(
        {severity,
         "run-count",
         {"", {folder}},
         fmt::format("has {}, but a submission has {}", counted(std::ssize(verdict.runs), "run"),
                     kRunsInASubmission)});
  }
  std::map<std::string, std::string> first_use;
  for (const RunResult& run : verdict.runs) {
    const Origin origin{"seed", {run.file}};
    if (run.seeds.empty()) {
      verdict.findings.add(
          {severity, "no-seed", origin, "is not logged, but each run needs one of its own"});
    }
    for (const Json& seed : run.seeds) {
      const std::string& other = first_use.try_emplace(shown(seed), run.file).first->second;
      if (other == run.file) continue;
      verdict.findings.add({severity, "shared-seed", origin,
                            fmt::format("{} is also the seed of {}, but each run needs its own",
                                        shown(seed), Path(other).filename().string())});
    }
  }
}

/// The batch size of the runs, if they are all of this benchmark and agree on one.
std::optional<double> common_batch(const std::vector<RunResult>& runs, Findings& findings) {
  for (const RunResult& run : runs) {
    const Origin origin{"global_batch_size", {run.file}};
    if (run.benchmark != kBenchmark) {
      findings.error("other-benchmark", {"submission_benchmark", {run.file}},
                     fmt::format("is {}, but only {} is known", shown(run.benchmark), kBenchmark));
    } else if (!run.global_batch.is_number() || !(as_real(run.global_batch) > 0)) {
      findings.error("no-batch-size", origin, "is not logged as a positive number");
    } else if (!is_same(run.global_batch, runs.front().global_batch)) {
      findings.error("mixed-batch-sizes", origin,
                     fmt::format("is {}, but {} in {}; all runs must have the same",
                                 shown(run.global_batch), shown(runs.front().global_batch),
                                 Path(runs.front().file).filename().string()));
    } else {
      continue;
    }
    return std::nullopt;
  }
  return as_real(runs.front().global_batch);
}

std::optional<double> mean_samples(const Path& folder, Verdict& verdict) {
  std::vector<double> samples;
  for (const RunResult& run : verdict.runs) {
    samples.push_back(run.samples_to_converge.value_or(kNever));
    if (!run.has_succeeded || run.samples_to_converge) continue;
    verdict.findings.error("no-evaluation", {"run_stop", {run.file}},
                           "claims success, but follows no eval_accuracy with a samples_count");
  }
  const Origin origin{"", {folder}};
  if (const int64_t unconverged = std::ranges::count(samples, kNever); unconverged > 1) {
    verdict.findings.error(
        "unconverged-runs", origin,
        fmt::format("{} of {} runs did not converge; only one may", unconverged, samples.size()));
    return std::nullopt;
  }
  if (samples.size() < kLeastRunsForAMean) {
    verdict.findings.error("too-few-runs", origin,
                           "without the fastest and the slowest run, none is left to average");
    return std::nullopt;
  }
  return olympic_mean(samples);
}

void compare_with_reference(const Path& folder, const Rulebook& rulebook, Verdict& verdict) {
  const std::vector<ReferencePoint> points =
      pruned(read_reference_points(rulebook.reference_file()));
  const std::optional<double> batch = common_batch(verdict.runs, verdict.findings);
  const std::optional<double> mean = mean_samples(folder, verdict);
  if (!batch || !mean) return;
  const std::optional<ReferencePoint> reference = point_for(points, *batch);
  if (!reference) {
    verdict.findings.error("no-reference-point", {"global_batch_size", {folder}},
                           fmt::format("{} is above the largest reference point's, {}; MLCommons "
                                       "must first accept reference runs at this size",
                                       *batch, points.back().batch));
    return;
  }
  verdict.comparison = {*batch, *mean, *reference};
  if (*mean > 0) verdict.scaling_factor = verdict.comparison->scaling_factor();
  if (*mean >= reference->bound) return;
  verdict.findings.error(
      "converges-too-fast", {"", {folder}},
      fmt::format("the runs converge after {:.1f} samples on average, and the reference after "
                  "{:.1f}; below {:.1f} they are taken to have trained something else",
                  *mean, reference->mean, reference->bound));
}

/// A review may set the factor, so the file prevails, as it does in the official summary.
void read_scaling(const Path& file, Verdict& verdict) {
  if (!exists(file)) return;
  const Node document = read_json_file(file);
  const Node* factor = document.find("scaling_factor");
  if (factor == nullptr) throw InputError("{} has no \"scaling_factor\"", file.string());
  const double stored = real(kPositive).read(*factor);
  if (std::abs(stored - verdict.scaling_factor) > 1e-9) {
    verdict.findings.warning(
        "scaling-differs", factor->origin,
        fmt::format("{} is applied, but these runs' convergence gives {}; remove the file if it "
                    "is out of date",
                    stored, verdict.scaling_factor));
  }
  verdict.scaling_factor = stored;
}

/// The run's time, or kNever if it is not compliant. One such run is allowed, so that is a warning.
double counted_minutes(const Log& log, Rulebook& rulebook, Findings& findings) {
  const Findings of_log = check_log(log, rulebook);
  const std::vector<Finding>& all = of_log.all();
  const auto error = std::ranges::find(all, Severity::error, &Finding::severity);
  if (error != all.end()) {
    findings.warning("run-not-compliant", error->origin,
                     fmt::format("{}; with {}, the run stands as the slowest", error->message,
                                 counted(of_log.count(Severity::error), "such error")));
    return kNever;
  }
  for (const Finding& finding : all) {
    if (finding.code != "no-seed") findings.add(finding);  // For a submission it is an error.
  }
  return result_of(log).minutes.value_or(kNever);
}

}  // namespace

std::vector<Path> result_files(const Path& folder) {
  std::error_code failure;
  const std::filesystem::directory_iterator entries(folder, failure);
  if (failure)
    throw InputError("cannot read the folder {}: {}", folder.string(), failure.message());
  std::vector<Path> files;
  for (const auto& entry : entries) {
    if (matches_glob("result_*.txt", entry.path().filename())) files.push_back(entry.path());
  }
  std::ranges::sort(files, {},
                    [](const Path& file) { return std::pair(file.native().size(), file); });
  return files;
}

Verdict check_convergence(const Path& folder, const Rulebook& rulebook) {
  const std::vector<Log> logs = read_logs(folder);
  Verdict verdict = with_runs(logs);
  for (const Log& log : logs) {
    if (log.unreadable.empty()) continue;
    const auto& [line, cause] = log.unreadable.front();
    verdict.findings.warning("unreadable-record", {"", {log.file, line}}, cause);
  }
  compare_with_reference(folder, rulebook, verdict);
  check_count_and_seeds(folder, Severity::warning, verdict);
  return verdict;
}

Verdict score_submission(const Path& folder, Rulebook& rulebook) {
  const std::vector<Log> logs = read_logs(folder);
  Verdict verdict = with_runs(logs);
  const auto is_open = [](const RunResult& run) { return run.division == "open"; };
  if (std::ranges::all_of(verdict.runs, is_open)) {
    verdict.findings.note("open-division", {"", {folder}}, "the open division has no RCP check");
  } else {
    compare_with_reference(folder, rulebook, verdict);
  }
  check_count_and_seeds(folder, Severity::error, verdict);
  read_scaling(folder / kScalingFile, verdict);

  std::vector<double> minutes;
  minutes.reserve(logs.size());
  for (const Log& log : logs) minutes.push_back(counted_minutes(log, rulebook, verdict.findings));
  if (const int64_t failed = std::ranges::count(minutes, kNever); failed > 1) {
    verdict.findings.error("score-void", {"", {folder}},
                           fmt::format("{} of {} runs are not compliant, and only one may be, so "
                                       "there is no score",
                                       failed, minutes.size()));
  } else if (minutes.size() >= kLeastRunsForAMean) {
    verdict.minutes = olympic_mean(minutes) * verdict.scaling_factor;
  }
  return verdict;
}

}  // namespace lockstep::mlperf
