#include "check/page/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "check/page/markup.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

constexpr double kLabelWidth = 64;
constexpr double kPlotWidth = 940;
constexpr double kChartWidth = 1100;
constexpr double kRowHeight = 24;
constexpr double kBarHeight = 19;

struct Rectangle {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = kBarHeight;
};

class Chart {
 public:
  void add(const Rectangle& box, std::string_view style, std::string_view title) {
    body_ += fmt::format(R"(<rect class="{}" x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}">)"
                         "<title>{}</title></rect>\n",
                         style, kLabelWidth + box.x, box.y, box.width, box.height, escaped(title));
  }

  void write(double x, double y, std::string_view text, std::string_view style = "") {
    body_ += fmt::format(R"(<text class="{}" x="{:.2f}" y="{:.2f}">{}</text>)", style,
                         kLabelWidth + x, y + 14, escaped(text));
  }

  void name_stage(size_t stage, double y) {
    write(-kLabelWidth, y, fmt::format("Stage {}", stage));
  }

  std::string finish(std::string_view id, std::string_view description, double height) const {
    return fmt::format(R"(<svg id="{}" role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>)",
                       id, description, kChartWidth, height, body_);
  }

 private:
  std::string body_;
};

struct Key {
  std::string_view style;
  std::string_view name;
};

std::string legend(std::span<const Key> keys) {
  std::string html = R"(<p class="legend">)";
  for (const auto& [style, name] : keys) {
    html += fmt::format(R"(<span><i class="{}"></i>{}</span>)", style, name);
  }
  return html + "</p>\n";
}

constexpr std::array<Key, 5> kMemoryParts{{{"weights", "Weights"},
                                           {"gradients", "Gradients"},
                                           {"optimizer", "Optimizer state"},
                                           {"activations", "Activations"},
                                           {"temporaries", "Temporaries"}}};

/// A pair shares its slot, one above the other. Chunks alternate in shade.
void draw_slot(Chart& chart, const TimedPasses& slot, double y, double scale) {
  const double height = kBarHeight / static_cast<double>(slot.passes.size());
  for (const Pass& pass : slot.passes) {
    const std::string style =
        fmt::format("pass {}{}", pass.direction == Direction::forward ? "forward" : "backward",
                    pass.chunk % 2 == 1 ? " odd" : "");
    chart.add({slot.start * scale, y, (slot.end - slot.start) * scale, height}, style,
              to_string(pass));
    y += height;
  }
}

std::string axis_buttons(const Mesh& mesh) {
  std::string html = R"(<p id="axes">)";
  for (const Axis axis : {Axis::tensor, Axis::context, Axis::expert, Axis::expert_shard,
                          Axis::shard, Axis::replica, Axis::data, Axis::pipeline}) {
    const std::vector<int> members = mesh.members(axis, 0);
    if (members.size() == 1) continue;
    html += fmt::format(R"(<button data-stride="{0}" data-size="{1}" value="{2}">{2} {1}</button>)",
                        members[1], members.size(), name_of(axis));
  }
  return html + "</p>\n";
}

}  // namespace

std::string memory_chart(const Forecast& forecast, std::optional<int64_t> limit) {
  int64_t largest = limit.value_or(1);
  for (const StageForecast& stage : forecast.stages) {
    largest = std::max(largest, stage.peak.bytes());
  }
  const double scale = kPlotWidth / static_cast<double>(largest);
  Chart chart;
  double y = 0;
  for (size_t stage = 0; stage < forecast.stages.size(); ++stage, y += kRowHeight) {
    const Peak& peak = forecast.stages[stage].peak;
    chart.name_stage(stage, y);
    double x = 0;
    for (size_t part = 0; const int64_t bytes : peak.parts()) {
      const auto [style, name] = kMemoryParts.at(part++);
      const double width = static_cast<double>(bytes) * scale;
      chart.add({x, y, width}, style, fmt::format("{}: {}", name, as_size(bytes)));
      x += width;
    }
    chart.write(x + 6, y, as_size(peak.bytes()));
  }
  if (limit) {
    const double x = static_cast<double>(*limit) * scale;
    chart.add({x - 1, 0, 2, y}, "limit", "A rank's memory");
    chart.write(x, y, "Limit " + as_size(*limit), "middle");
    y += kRowHeight;
  }
  return legend(kMemoryParts) + chart.finish("memory", "Memory of a rank on each stage", y);
}

std::string timeline_chart(const StepTiming& timing) {
  constexpr size_t kMostSlots = 20'000;
  const size_t slots_a_stage = std::max<size_t>(1, kMostSlots / timing.stages.size());
  const std::vector<TimedPasses>& first = timing.stages.front();
  const bool is_cut = first.size() > slots_a_stage;
  const double end = is_cut ? first[slots_a_stage - 1].end : timing.passes_end;
  const double width = kChartWidth - kLabelWidth;
  Chart chart;
  double y = 0;
  for (size_t stage = 0; stage < timing.stages.size(); ++stage, y += kRowHeight) {
    chart.name_stage(stage, y);
    for (const TimedPasses& slot : timing.stages[stage]) {
      if (slot.end <= end) draw_slot(chart, slot, y, width / end);
    }
  }
  chart.write(0, y, "0 s");
  chart.write(width, y, fmt::format("{:.3g} s{}", end, is_cut ? ", and it goes on" : ""), "end");
  constexpr std::array<Key, 4> kKeys{{{"forward", "Forward"},
                                      {"backward", "Backward"},
                                      {"forward odd", "Forward, odd chunk"},
                                      {"backward odd", "Backward, odd chunk"}}};
  const auto is_later_chunk = [](const TimedPasses& slot) { return slot.passes.front().chunk > 0; };
  return legend(std::span(kKeys).first(std::ranges::any_of(first, is_later_chunk) ? 4 : 2)) +
         chart.finish("timeline", "The passes of one step on each stage", y + kRowHeight);
}

std::string rank_grid(const Mesh& mesh) {
  constexpr int kMostCells = 4096;
  constexpr int kMostColumns = 128;
  const int stages = mesh.size(Axis::pipeline);
  const int stage_ranks = mesh.size(Axis::stage);
  const int shown = std::min(stage_ranks, std::max(1, kMostCells / stages));
  const int columns = std::min(shown, kMostColumns);
  const double side = std::min(kRowHeight, (kChartWidth - kLabelWidth) / columns);
  const double height = shown > columns ? side : kBarHeight;
  Chart chart;
  double y = 0;
  for (int stage = 0; stage < stages; ++stage) {
    chart.name_stage(stage, y);
    for (int place = 0; place < shown; ++place) {
      const int line = place / columns;
      chart.add({(place % columns) * side, y + (line * height), side, height}, "rank",
                std::to_string((stage * stage_ranks) + place));
    }
    y += std::max(kRowHeight, (static_cast<double>(divide_up(shown, columns)) * height) + 5);
  }
  std::string html = axis_buttons(mesh) + chart.finish("ranks", "The ranks of each stage", y);
  html += R"(<p id="rank-detail" class="aside" aria-live="polite"></p>)";
  if (shown == stage_ranks) return html;
  return html + fmt::format(R"(<p class="aside">Shown: the first {} of each stage's {} ranks.</p>)",
                            with_commas(shown), with_commas(stage_ranks));
}

}  // namespace lockstep
