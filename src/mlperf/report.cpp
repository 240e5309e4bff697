#include "mlperf/report.h"

#include <cmath>

#include "base/table.h"
#include "base/text.h"
#include "mlperf/rules/values.h"
#include "recipe/finding_report.h"

namespace lockstep::mlperf {
namespace {

std::string as_samples(double samples) {
  constexpr double kMostExact = 1e15;
  return std::abs(samples) < kMostExact ? with_commas(std::llround(samples)) : shown(samples);
}

std::string as_loss(const Json& loss) {
  if (loss.is_number()) return fmt::format("{:.4f}", loss.get<double>());
  return loss.is_null() ? "-" : shown(loss);
}

Table table_of_runs(const std::vector<RunResult>& runs) {
  Table table{.columns = std::vector(6, Table::Align::right),
              .rows = {{"log", "seed", "first loss", "last loss", "converged at", "minutes"}}};
  table.columns.front() = Table::Align::left;
  for (const RunResult& run : runs) {
    table.rows.push_back({Path(run.file).filename(),
                          run.seeds.empty() ? "-" : shown(run.seeds.front()),
                          as_loss(run.first_loss), as_loss(run.last_loss),
                          run.samples_to_converge ? as_samples(*run.samples_to_converge) : "never",
                          run.minutes ? fmt::format("{:.2f}", *run.minutes) : "-"});
  }
  return table;
}

std::string describe_comparison(const Comparison& comparison) {
  const ReferencePoint& reference = comparison.reference;
  return fmt::format(
      "At a batch of {} the runs converge after {} samples. The reference ({}) takes {}, and the "
      "lowest mean that passes is {}.\n",
      comparison.batch, as_samples(comparison.mean),
      reference.runs.empty() ? "interpolated" : fmt::format("at {}", reference.batch),
      as_samples(reference.mean), as_samples(reference.bound));
}

}  // namespace

Json to_json(const Verdict& verdict) {
  Json runs = Json::array();
  for (const RunResult& run : verdict.runs) runs.push_back(to_json(run));
  Json rcp;
  if (const std::optional<Comparison>& comparison = verdict.comparison) {
    const ReferencePoint& reference = comparison->reference;
    rcp = {{"global_batch", comparison->batch}, {"mean", comparison->mean},
           {"reference_mean", reference.mean},  {"reference_deviation", reference.deviation},
           {"bound", reference.bound},          {"interpolated", reference.runs.empty()}};
  }
  return {{"passed", !verdict.findings.has_errors()},
          {"findings", lockstep::to_json(verdict.findings)},
          {"runs", runs},
          {"rcp", rcp},
          {"scaling_factor", verdict.scaling_factor}};
}

std::string list_findings(const Findings& findings) {
  std::string lines;
  for (const Finding& finding : in_reading_order(findings)) lines += to_string(finding) + "\n";
  return lines;
}

std::string to_string(const Verdict& verdict) {
  std::string text = to_string(table_of_runs(verdict.runs)) + "\n";
  text += list_findings(verdict.findings);
  if (verdict.comparison) text += describe_comparison(*verdict.comparison);
  if (verdict.minutes) {
    text += fmt::format("Score: {:.8f} minutes, with a scaling factor of {:.6g}.\n",
                        *verdict.minutes, verdict.scaling_factor);
  }
  return text;
}

}  // namespace lockstep::mlperf
