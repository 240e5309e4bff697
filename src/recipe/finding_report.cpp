#include "recipe/finding_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"

namespace lockstep {

std::vector<Finding> in_reading_order(const Findings& findings) {
  std::vector<Finding> sorted = findings.all();
  std::ranges::stable_sort(sorted, {}, [](const Finding& finding) {
    return std::tie(finding.severity, finding.origin.place.file, finding.origin.place.line);
  });
  return sorted;
}

std::string count_findings(const Findings& findings) {
  std::vector<std::string> parts;
  for (const Severity severity : {Severity::error, Severity::warning, Severity::note}) {
    parts.push_back(counted(findings.count(severity), name_of(severity)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Json to_json(const Findings& findings) {
  Json list = Json::array();
  for (const Finding& finding : in_reading_order(findings)) {
    const Place& place = finding.origin.place;
    list.push_back({{"severity", name_of(finding.severity)},
                    {"code", finding.code},
                    {"key", finding.origin.key},
                    {"file", place.file},
                    {"line", place.line > 0 ? Json(place.line) : Json()},
                    {"message", finding.message}});
  }
  return list;
}

}  // namespace lockstep
