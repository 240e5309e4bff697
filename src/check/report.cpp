#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/text.h"
#include "check/report.h"
#include "check/timing.h"

namespace lockstep {
namespace {

std::string describe_parameters(const ParameterCount& count) {
  if (count.active == count.total) return with_commas(count.total);
  return fmt::format("{}, of which a token uses {}", with_commas(count.total),
                     with_commas(count.active));
}

std::string describe_census(const Census& census) {
  std::string text = describe_parameters(census.all) + ".";
  if (census.without_mtp.total < census.all.total) {
    text += fmt::format(" Without multi-token prediction: {}.",
                        describe_parameters(census.without_mtp));
  }
  if (census.muon > 0) {
    text += fmt::format(" Muon updates {} and AdamW {}.", with_commas(census.muon),
                        with_commas(census.trained - census.muon));
  }
  if (census.frozen > 0) text += fmt::format(" Frozen: {}.", with_commas(census.frozen));
  if (census.carried > 0) text += fmt::format(" Only carried: {}.", with_commas(census.carried));
  return text;
}

std::string describe_layout(const RunOutlook& outlook) {
  const Mesh& mesh = outlook.mesh;
  std::string text = to_string(mesh.layout()) + ".";
  if (outlook.pipeline.stages > 1) {
    text += fmt::format(" A stage has {} and {}.", counted(mesh.size(Axis::stage), "rank"),
                        counted(outlook.pipeline.chunks, "chunk"));
  }
  if (mesh.size(Axis::expert) > 1) {
    text += fmt::format(" A rank runs {} of a layer, sharded over {}.",
                        counted(outlook.census.experts_per_rank, "expert"),
                        counted(mesh.size(Axis::expert_shard), "rank"));
  }
  return text;
}

std::string describe_step(const Recipe& recipe, const RunOutlook& outlook) {
  const TrainSettings& train = recipe.train;
  return fmt::format("{} tokens: {} of {}, with {} on each rank. Its passes take {}.",
                     with_commas(train.global_batch * tokens_in_row(recipe)),
                     counted(train.global_batch, "row"), with_commas(tokens_in_row(recipe)),
                     counted(outlook.forecast.micro_batches, "micro-batch", "micro-batches"),
                     with_unit(flops_of_step(outlook), "FLOP"));
}

std::string describe_data(const std::optional<DataUse>& use) {
  if (!use) return "Its size is not known here.";
  const std::string passes = use->passes < 100 ? fmt::format("{:.3g}", use->passes)
                                               : with_commas(std::llround(use->passes));
  return fmt::format("{} passes over {} in {}.", passes, counted(use->rows_in_a_pass, "row"),
                     counted(use->steps, "step"));
}

std::string describe_traffic(const Forecast& forecast) {
  std::multimap<double, Axis, std::greater<>> largest_first;
  for (const auto& [axis, bytes] : most_bytes_sent(forecast)) largest_first.emplace(bytes, axis);
  std::vector<std::string> parts;
  for (const auto& [bytes, axis] : largest_first) {
    parts.push_back(fmt::format("{} {}", name_of(axis), with_unit(bytes, "B")));
  }
  return fmt::format("The most that a rank sends in a step, by axis: {}.", fmt::join(parts, ", "));
}

std::string describe_verdict(const Forecast& forecast, int ranks) {
  if (forecast.verdict.kind != Verdict::Kind::sound) {
    return fmt::format("A {}; see the findings.", name_of(forecast.verdict.kind));
  }
  const std::string sound = "No deadlock and no mismatch on any group, with sends unbuffered.";
  if (forecast.traced_ranks == ranks) return sound + " Every rank was traced.";
  return fmt::format("{} Traced: {}, one of each kind; the others make the same calls.", sound,
                     counted(forecast.traced_ranks, "rank"));
}

}  // namespace

double flops_of_step(const RunOutlook& outlook) {
  double flops = 0;
  for (const StageForecast& stage : outlook.forecast.stages) flops += stage.flops;
  return flops * outlook.mesh.size(Axis::stage);
}

std::map<Axis, double> most_bytes_sent(const Forecast& forecast) {
  std::map<Axis, double> most;
  for (const StageForecast& stage : forecast.stages) {
    for (const auto& [axis, bytes] : stage.bytes_sent) most[axis] = std::max(most[axis], bytes);
  }
  return most;
}

Facts facts_of(const CheckReport& report) {
  if (!report.outlook) {
    if (!report.parameters) return {};
    return {{"Parameters", describe_parameters(*report.parameters) + "."},
            {"The rest", "Memory and communication can be checked once the layout is possible."}};
  }
  const RunOutlook& outlook = *report.outlook;
  const Forecast& forecast = outlook.forecast;
  Facts facts{{"Parameters", describe_census(outlook.census)},
              {"Layout", describe_layout(outlook)},
              {"A step", describe_step(report.recipe, outlook)},
              {"Data", describe_data(outlook.data)}};
  if (outlook.pipeline.stages > 1) {
    const double bubble = bubble_of(outlook.pipeline, forecast.micro_batches);
    facts.emplace_back(
        "Bubble",
        fmt::format("{:.1f}% of the passes' time, if the stages were equal.", 100 * bubble));
  }
  if (report.ranks > 1) {
    facts.emplace_back("Traffic", describe_traffic(forecast));
    facts.emplace_back("Verdict", describe_verdict(forecast, report.ranks));
  }
  return facts;
}

Facts assumptions_of(const CheckReport& report) {
  if (!report.outlook) return {};
  Facts facts{
      {"Memory", fmt::format("Live tensors, with full rows and the scratch of {}. Leave room for "
                             "the allocator's cache and for the communication library.",
                             assumed_device(report.recipe) == c10::kCPU
                                 ? "the CPU's kernels (device=cuda counts a GPU's)"
                                 : "a GPU's kernels")}};
  if (report.outlook->mesh.size(Axis::expert) > 1) {
    facts.emplace_back("Routing",
                       "Every expert gets equally many tokens. In the worst case, all tokens of an "
                       "expert group choose one rank's experts, in every layer.");
  }
  return facts;
}

Table stage_table(const RunOutlook& outlook) {
  using enum Table::Align;
  Table table{{right, left, right, right, right},
              {{"Stage", "Layers", "Recomputed", "Parameters", "A rank's work"}}};
  for (size_t index = 0; const StageCensus& stage : outlook.census.stages) {
    table.rows.push_back({std::to_string(index), to_string(stage.layers),
                          std::to_string(stage.recomputed_layers), with_commas(stage.parameters),
                          with_unit(outlook.forecast.stages[index].flops, "FLOP")});
    ++index;
  }
  return table;
}

Table memory_table(const Forecast& forecast) {
  Table table{.rows = {{"Stage", "Weights", "Gradients", "Optimizer", "Activations", "Temporaries",
                        "Peak"}}};
  const bool has_worst_case = forecast.stages.front().worst_peak_bytes.has_value();
  if (has_worst_case) table.rows.front().emplace_back("Worst case");
  table.columns.assign(table.rows.front().size(), Table::Align::right);
  table.columns.push_back(Table::Align::left);
  table.rows.front().emplace_back("The peak falls in");
  for (size_t index = 0; const StageForecast& stage : forecast.stages) {
    std::vector<std::string>& row = table.rows.emplace_back(1, std::to_string(index++));
    for (const int64_t part : stage.peak.parts()) row.push_back(as_size(part));
    row.push_back(as_size(stage.peak.bytes()));
    if (has_worst_case) row.push_back(as_size(*stage.worst_peak_bytes));
    row.push_back(stage.peak.action);
  }
  return table;
}

bool is_routine(const Finding& finding) {
  return finding.severity == Severity::note && finding.code == "no-effect";
}

std::string describe_findings(const Findings& findings) {
  std::vector<Finding> sorted = in_reading_order(findings);
  std::ranges::stable_sort(sorted, std::greater(), [](const Finding& finding) {
    return std::pair(finding.severity, is_routine(finding));
  });
  std::string text;
  for (const Finding& finding : sorted) text += to_string(finding) + "\n";
  return text + count_findings(findings) + "\n";
}

std::string to_string(const CheckReport& report) {
  std::string text = fmt::format("{} on {}\n\n", report.recipe.file, counted(report.ranks, "rank"));
  for (const auto& [label, fact] : facts_of(report)) text += labelled(label, fact);
  if (report.outlook) {
    if (report.outlook->pipeline.stages > 1) text += "\n" + to_string(stage_table(*report.outlook));
    text += "\nMemory of a rank\n" + to_string(memory_table(report.outlook->forecast));
    text += "\nAssumed\n";
    for (const auto& [label, fact] : assumptions_of(report)) text += labelled(label, fact);
  }
  return text + "\n" + describe_findings(report.findings);
}

}  // namespace lockstep
