#include "mlperf/rulebook.h"

#include <fmt/ranges.h>

#include <set>

#include "base/error.h"

namespace lockstep::mlperf {
namespace {

constexpr std::string_view kComplianceFolder = "compliance_checker";
constexpr std::string_view kReferenceFolder = "rcp_checker";
constexpr std::string_view kRulesetPrefix = "training_";

bool is_file(const Path& path) {
  std::error_code unreachable;
  return is_regular_file(path, unreachable);
}

}  // namespace

Rulebook::Rulebook(Path folder, std::string ruleset)
    : folder_(std::move(folder)), ruleset_(std::move(ruleset)) {}

std::string Rulebook::first_rule_file() const { return existing(kComplianceFolder, "common.yaml"); }

Path Rulebook::reference_file() const {
  return folder_ / kReferenceFolder /
         existing(kReferenceFolder, fmt::format("rcps_{}.json", kBenchmark));
}

const RuleFile* Rulebook::find(const std::string& name) {
  if (const auto known = files_.find(name); known != files_.end()) return &known->second;
  // Rules build names from a log's values, which must not lead out of the folder.
  const Path inside = Path(name).lexically_normal();
  const bool leaves = inside.empty() || inside.is_absolute() || *inside.begin() == "..";
  const Path path = folder_ / kComplianceFolder / inside;
  if (leaves || name.find('\0') != std::string::npos || !is_file(path)) return nullptr;
  return &files_.emplace(name, read_rule_file(path)).first->second;
}

std::string Rulebook::existing(std::string_view checker, std::string_view file) const {
  std::string name = fmt::format("{}{}/{}", kRulesetPrefix, ruleset_, file);
  if (is_file(folder_ / checker / name)) return name;
  std::set<std::string> rulesets;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder_ / checker, absent)) {
    const std::string version = entry.path().filename();
    if (version.starts_with(kRulesetPrefix) && is_file(entry.path() / file)) {
      rulesets.insert(version.substr(kRulesetPrefix.size()));
    }
  }
  throw InputError("{} has no {}/{}; {}", folder_.string(), checker, name,
                   rulesets.empty()
                       ? "--rules names the folder mlperf_logging of MLCommons' package"
                       : fmt::format("--ruleset may be {}", fmt::join(rulesets, ", ")));
}

}  // namespace lockstep::mlperf
