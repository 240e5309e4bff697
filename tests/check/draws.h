#pragma once

#include <cstdlib>
#include <functional>
#include <string>

#include "support/tiny_runs.h"

namespace lockstep::testing {

/// A model with its training settings, and a layout for it.
struct Draw {
  std::string family;
  Overrides mathematics;
  Overrides layout;
  int ranks = 1;
};

Draw draw(int64_t seed);

class DrawnRuns : public TinyRuns {
 protected:
  /// A refusal must be for sizes that do not divide.
  bool is_accepted(const Draw& drawn) const {
    Findings findings;
    plan_task(recipe_of(drawn.family, drawn.mathematics + drawn.layout, findings), drawn.ranks,
              findings);
    for (const Finding& finding : findings.all()) {
      if (finding.severity != Severity::error) continue;
      EXPECT_EQ(finding.code, "layout-indivisible") << to_string(finding);
    }
    return !findings.has_errors();
  }

  /// Visits the first accepted draws from `seed` on. LOCKSTEP_DRAWS sets how many.
  void for_accepted_draws(int64_t seed, int usual_count,
                          const std::function<void(const Draw&)>& visit) const {
    const char* chosen = std::getenv("LOCKSTEP_DRAWS");
    for (int left = chosen != nullptr ? std::stoi(chosen) : usual_count; left > 0; ++seed) {
      const Draw drawn = draw(seed);
      SCOPED_TRACE(fmt::format("draw {}: {} on {} ranks: {}", seed, drawn.family, drawn.ranks,
                               fmt::join(drawn.mathematics + drawn.layout, " ")));
      if (!is_accepted(drawn)) continue;
      --left;
      visit(drawn);
    }
  }
};

}  // namespace lockstep::testing
