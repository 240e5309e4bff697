#pragma once

#include "base/finding.h"
#include "mlperf/mllog.h"
#include "mlperf/rulebook.h"

namespace lockstep::mlperf {

/// Has an error exactly when the official checker fails the log, or crashes on it. Warnings are
/// about what it lets through. Throws InputError for rules that cannot be followed.
Findings check_log(const Log& log, Rulebook& rulebook);

/// The warnings alone, which need no rules.
void warn_of_loopholes(const Log& log, Findings& findings);

}  // namespace lockstep::mlperf
