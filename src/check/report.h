#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/table.h"
#include "check/check.h"
#include "recipe/finding_report.h"

// What `lockstep check` says, in three forms.

namespace lockstep {

std::string to_string(const CheckReport& report);
Json to_json(const CheckReport& report);
/// One page that needs no other file.
std::string to_html(const CheckReport& report);

// Their common parts.

using Facts = std::vector<std::pair<std::string, std::string>>;

Facts facts_of(const CheckReport& report);
Facts assumptions_of(const CheckReport& report);
Table stage_table(const RunOutlook& outlook);
Table memory_table(const Forecast& forecast);
/// A note that a setting has no effect. Another tool's recipe has dozens.
bool is_routine(const Finding& finding);
/// A line for each finding, the gravest last, where a terminal still shows them; and their count.
std::string describe_findings(const Findings& findings);
/// Of the forward and backward passes on all ranks.
double flops_of_step(const RunOutlook& outlook);
std::map<Axis, double> most_bytes_sent(const Forecast& forecast);

}  // namespace lockstep
