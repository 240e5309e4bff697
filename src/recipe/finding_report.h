#pragma once

#include <string>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"

// Findings as a command's result.

namespace lockstep {

/// Errors first, and otherwise by place.
std::vector<Finding> in_reading_order(const Findings& findings);

/// "1 error, 2 warnings, 0 notes"
std::string count_findings(const Findings& findings);

Json to_json(const Findings& findings);

}  // namespace lockstep
