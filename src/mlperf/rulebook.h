#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/files.h"
#include "mlperf/rules/rule_file.h"

namespace lockstep::mlperf {

constexpr std::string_view kDefaultRuleset = "6.0.0";

/// One version of MLCommons' rules, in a folder laid out as the mlperf_logging package is.
class Rulebook {
 public:
  Rulebook(Path folder, std::string ruleset);

  const Path& folder() const { return folder_; }
  const std::string& ruleset() const { return ruleset_; }

  /// The name of the rule file from which a check starts, and the file of reference points.
  /// Both throw InputError, naming the rulesets that the folder has, if it lacks this one.
  std::string first_rule_file() const;
  Path reference_file() const;

  /// The rules that one file asks for by this name, or nullptr if the folder has no such file.
  /// Throws InputError if they cannot be followed.
  const RuleFile* find(const std::string& name);

 private:
  /// The path of a file of this ruleset, from the checker's folder.
  std::string existing(std::string_view checker, std::string_view file) const;

  Path folder_;
  std::string ruleset_;
  std::map<std::string, RuleFile> files_;
};

}  // namespace lockstep::mlperf
