#pragma once

#include <string>
#include <vector>

#include "base/finding.h"

namespace lockstep::testing {

/// Each finding as the user sees it.
inline std::vector<std::string> lines_of(const Findings& findings) {
  std::vector<std::string> lines;
  lines.reserve(findings.all().size());
  for (const Finding& finding : findings.all()) lines.push_back(to_string(finding));
  return lines;
}

}  // namespace lockstep::testing
