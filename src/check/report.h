#pragma once

#include <string>
#include <utility>
#include <vector>

#include "check/check.h"
#include "check/table.h"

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
/// Errors first, and otherwise by place.
std::vector<Finding> in_reading_order(const Findings& findings);
/// A note that a setting has no effect. Another tool's recipe has dozens.
bool is_routine(const Finding& finding);
/// "1 error, 2 warnings, 0 notes"
std::string count_findings(const Findings& findings);
Json to_json(const Findings& findings);
std::string as_size(int64_t bytes);
/// "1 rank" or "1,024 ranks".
std::string counted(int64_t count, std::string_view one, std::string_view several = {});
/// Of the forward and backward passes on all ranks.
double flops_of_step(const RunOutlook& outlook);
std::map<Axis, double> most_bytes_sent(const Forecast& forecast);

}  // namespace lockstep
