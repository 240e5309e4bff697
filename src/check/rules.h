#pragma once

#include <cstdint>
#include <optional>

#include "base/finding.h"
#include "check/census.h"
#include "check/forecast.h"

// Rules about a run that would start, and that would probably not be what its author wants.

namespace lockstep {

/// How much of its data the run goes through.
struct DataUse {
  int64_t steps = 0;
  int64_t rows_in_a_pass = 0;
  double passes = 0;
};

/// Switches for benchmarks, saving turned off, and parameters that are frozen or left unsharded.
void check_settings(const Recipe& recipe, const Plan& plan, Findings& findings);

void check_replays(const Recipe& recipe, const DataUse& use, Findings& findings);

void check_balance(const Recipe& recipe, const Census& census, const Forecast& forecast,
                   Findings& findings);

/// `limit` is what one rank has.
void check_memory(const Recipe& recipe, const Forecast& forecast, int64_t limit,
                  Findings& findings);

void check_verdict(const Recipe& recipe, const Verdict& verdict, Findings& findings);

}  // namespace lockstep
