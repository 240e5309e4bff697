#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "mlperf/rules/snippet.h"

namespace lockstep::mlperf {

struct Rule {
  Snippet snippet;
  Place place;  ///< In the rule file.
};

/// How often a key must be logged.
struct Occurrence {
  int64_t least = 0;
  bool is_exactly_one = false;
  std::vector<std::string> alternatives;  ///< Keys that may stand in for it.
};

/// A KEY block. BEGIN and END blocks use the members that they have.
struct RuleBlock {
  std::string key;
  Place place;
  Occurrence occurrence;
  std::vector<Rule> before;               ///< PRE, or BEGIN's CODE
  std::vector<Rule> checks;               ///< CHECK
  std::vector<Rule> after;                ///< POST
  std::vector<Rule> first_checks;         ///< FIRST_CHECK
  std::vector<Rule> at_least_one_checks;  ///< ATLEAST_ONE_CHECK
};

struct RuleFile {
  RuleBlock begin;
  std::vector<RuleBlock> keys;
  RuleBlock end;
};

/// Throws InputError, with the line, for anything in the file that it does not know: a rule that
/// was passed over would turn a failure into a pass.
RuleFile read_rule_file(const Path& path);

}  // namespace lockstep::mlperf
