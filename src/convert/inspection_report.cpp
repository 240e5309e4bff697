#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "convert/conversion.h"
#include "convert/inspection.h"

namespace lockstep {
namespace {

std::string counts_in_words(const std::map<std::string, int64_t>& counts) {
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [what, count] : counts) {
    parts.push_back(fmt::format("{} ({})", what, with_commas(count)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::string to_text(const Inspection& inspection) {
  std::string text = inspection.path.string() + "\n";
  const auto add = [&](std::string heading, const std::string& value) {
    std::ranges::replace(heading, '_', ' ');
    if (!value.empty()) text += fmt::format("  {:<16} {}\n", heading, value);
  };
  add("format", inspection.format);
  add("family", inspection.family.value_or(inspection.unchecked ? "unknown" : ""));
  add("layout", layout_in_words(inspection.layout));
  for (const auto& [what, count] : inspection.counts.items()) {
    add(what, with_commas(count.get<int64_t>()));
  }
  for (const auto& [dtype, count] : inspection.dtypes) {
    add(dtype, fmt::format("{} tensors, {} elements", with_commas(count.tensors),
                           with_commas(count.elements)));
  }
  add("quantised", counts_in_words(inspection.quantisation));
  add("other state", counts_in_words(inspection.other_state));
  if (inspection.fault) {
    add("whole", "NO: " + *inspection.fault);
    return text;
  }
  add("whole", "yes, by " + inspection.checked);
  if (inspection.unchecked)
    add("not checked", "the tensors against a model: " + *inspection.unchecked);
  return text;
}

Json to_json(const Inspection& inspection) {
  const auto or_null = [](const std::optional<std::string>& text) {
    return text ? Json(*text) : Json();
  };
  Json report = {{"path", inspection.path.string()},
                 {"format", inspection.format},
                 {"family", or_null(inspection.family)},
                 {"layout", inspection.layout}};
  report.update(inspection.counts);
  report["dtypes"] = Json::object();
  for (const auto& [dtype, count] : inspection.dtypes) {
    report["dtypes"][dtype] = {{"tensors", count.tensors}, {"elements", count.elements}};
  }
  report["quantisation"] = inspection.quantisation;
  report["other_state"] = inspection.other_state;
  report["account"] = inspection.account ? to_json(*inspection.account) : Json();
  report["whole"] = inspection.is_whole();
  report["fault"] = or_null(inspection.fault);
  report["unchecked"] = or_null(inspection.unchecked);
  return report;
}

}  // namespace lockstep
