#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "check/page/charts.h"
#include "check/page/markup.h"
#include "check/report.h"
#include "page_sources.h"

namespace lockstep {
namespace {

std::string section(std::string_view title, const std::string& content) {
  return fmt::format("<section><h2>{}</h2>\n{}</section>\n", title, content);
}

std::string fact_list(const Facts& facts) {
  std::string html = "<dl>";
  for (const auto& [label, text] : facts) {
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escaped(label), escaped(text));
  }
  return html + "</dl>\n";
}

std::string finding_item(const Finding& finding, const std::string& recipe_file) {
  const Place& place = finding.origin.place;
  std::string where = to_string(place);
  if (place.file == recipe_file) where = place.line > 0 ? fmt::format("line {}", place.line) : "";
  return fmt::format(
      R"(<li class="finding {0}"><b>{0}</b><div><code>{1}</code> <span class="aside">{2}</span>)"
      R"(<span class="aside code">{3}</span><p>{4}</p></div></li>)",
      name_of(finding.severity), escaped(finding.origin.key), escaped(where), escaped(finding.code),
      escaped(finding.message));
}

/// Many routine notes would push the rest out of sight, so they are folded away.
std::string finding_list(const CheckReport& report) {
  constexpr int64_t kMostOpenNotes = 5;
  if (report.findings.all().empty()) return "<p>None.</p>";
  std::string urgent;
  std::string notes;
  for (const Finding& finding : in_reading_order(report.findings)) {
    (is_routine(finding) ? notes : urgent) += finding_item(finding, report.recipe.file) + "\n";
  }
  const int64_t count = std::ranges::count_if(report.findings.all(), is_routine);
  if (count <= kMostOpenNotes) return fmt::format("<ul>{}{}</ul>", urgent, notes);
  return fmt::format(
      "<ul>{}</ul><details><summary>{} without effect</summary><ul>{}</ul></details>", urgent,
      counted(count, "setting"), notes);
}

std::string timeline_with_caption(const RunOutlook& outlook) {
  const Hardware hardware;
  const StepTiming timing = time_step(outlook.forecast.first_ranks, outlook.pipeline, hardware);
  return timeline_chart(timing) +
         fmt::format(R"(<p class="aside">The mean stage is idle for {:.1f}% of this. )"
                     "Times are a model's. {}</p>",
                     100 * timing.idle_share(), escaped(describe_cost_model(hardware)));
}

std::string body_of(const CheckReport& report) {
  std::string body = fact_list(facts_of(report)) + section("Findings", finding_list(report));
  if (!report.outlook) return body;
  const RunOutlook& outlook = *report.outlook;
  body += section("Memory of a rank", memory_chart(outlook.forecast, report.memory) +
                                          to_html(memory_table(outlook.forecast)) +
                                          fact_list(assumptions_of(report)));
  body += section("Pipeline", timeline_with_caption(outlook) + to_html(stage_table(outlook)));
  return body + section("Ranks", rank_grid(outlook.mesh));
}

}  // namespace

std::string to_html(const CheckReport& report) {
  const Findings& findings = report.findings;
  const char* state = findings.count(Severity::warning) > 0 ? "warning" : "sound";
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{name}: lockstep check</title>
<style>{style}</style>
<main>
<header><h1 title="{path}">{name} on {ranks}</h1><p id="summary" class="{state}">{summary}</p></header>
{body}</main>
<script>{script}</script>
</html>
)",
      fmt::arg("name", escaped(Path(report.recipe.file).filename().string())),
      fmt::arg("path", escaped(report.recipe.file)),
      fmt::arg("ranks", counted(report.ranks, "rank")),
      fmt::arg("state", findings.has_errors() ? "error" : state),
      fmt::arg("summary", count_findings(findings)), fmt::arg("body", body_of(report)),
      fmt::arg("style", kPageStyle), fmt::arg("script", kPageScript));
}

}  // namespace lockstep
