#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/shell.h"
#include "base/table.h"
#include "base/text.h"
#include "check/fit.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

std::string recompute_of(const Fit& fit) { return to_json(fit.recipe)["train"]["recompute"]; }

std::vector<std::string_view> ways_to_save_memory(const Recipe& recipe) {
  std::vector<std::string_view> ways{"more ranks"};
  if (recipe.precision == Precision::fp32) ways.emplace_back("precision=bf16");
  if (recipe.parallel.accumulation == Accumulation::whole) {
    ways.emplace_back("parallel.accumulation=sharded");
  }
  ways.emplace_back(recipe.train.micro_batch > 1 ? "a smaller train.micro_batch" : "shorter rows");
  return ways;
}

Table fit_table(const FitReport& report) {
  Table table{.rows = {{"", "Data", "Shard", "Tensor", "Pipeline", "Chunks", "Context", "Expert",
                        "Recompute", "Peak", "Step", "Tokens/s"}}};
  table.columns.assign(table.rows.front().size(), Table::Align::right);
  for (const Fit& fit : report.fits) {
    std::vector<std::string> row{fmt::format("{}.", table.rows.size())};
    const Layout& layout = fit.layout;
    const auto chunks = static_cast<int>(fit.recipe.parallel.chunks);
    for (const int degree : {layout.data, layout.shard, layout.tensor, layout.pipeline, chunks,
                             layout.context, layout.expert}) {
      row.push_back(std::to_string(degree));
    }
    const double speed = static_cast<double>(report.tokens_per_step) / fit.step_seconds;
    row.insert(row.end(),
               {recompute_of(fit), as_size(fit.peak_bytes),
                fmt::format("{:.3g} s", fit.step_seconds), with_commas(std::llround(speed))});
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace

std::string explain_no_fit(const FitReport& report, const Recipe& recipe) {
  const FitRequest& request = report.request;
  if (!report.least_bytes) {
    return fmt::format(
        "no layout on {} divides both the model and the batch; change --ranks, "
        "train.global_batch or train.micro_batch",
        counted(request.ranks, "rank"));
  }
  return fmt::format(
      "none of the {} on {} fits in {}: each needs more than {}, even with full recompute; use {}",
      counted(report.layouts_tried, "layout"), counted(request.ranks, "rank"),
      as_size(request.memory), as_size(std::max(*report.least_bytes, request.memory)),
      fmt::join(ways_to_save_memory(recipe), ", or "));
}

std::string to_string(const FitReport& report) {
  const FitRequest& request = report.request;
  std::string text =
      fmt::format("The fastest that fit {} of {}, among {}, at {} tokens a step\n\n{}\n",
                  counted(request.ranks, "rank"), as_size(request.memory),
                  counted(report.layouts_tried, "layout"), with_commas(report.tokens_per_step),
                  to_string(fit_table(report)));
  for (int place = 1; const Fit& fit : report.fits) {
    std::vector<std::string> words;
    std::ranges::transform(fit.overrides, std::back_inserter(words), shell_word);
    if (words.empty()) words.emplace_back("(the recipe as it is)");
    text += fmt::format("{:2}. {}\n", place++, fmt::join(words, " "));
  }
  return text + "\n" + labelled("Cost model", describe_cost_model(request.hardware)) +
         labelled("Memory", "As `check` predicts it, with balanced routing and no room to spare.");
}

Json to_json(const FitReport& report) {
  Json json{{"ranks", report.request.ranks},
            {"memory_bytes", report.request.memory},
            {"cost_model", describe_cost_model(report.request.hardware)},
            {"layouts_tried", report.layouts_tried},
            {"layouts", Json::array()}};
  for (const Fit& fit : report.fits) {
    Json layout = to_json(fit.layout);
    layout["chunks"] = fit.recipe.parallel.chunks;
    json["layouts"].push_back({{"overrides", fit.overrides},
                               {"layout", layout},
                               {"recompute", recompute_of(fit)},
                               {"micro_batches", fit.micro_batches},
                               {"peak_bytes", fit.peak_bytes},
                               {"step_seconds", fit.step_seconds}});
  }
  return json;
}

}  // namespace lockstep
