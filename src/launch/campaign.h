#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "mlperf/rulebook.h"
#include "mlperf/submission.h"

namespace lockstep {

struct CampaignRequest {
  Path program;  ///< `lockstep` itself.
  std::string recipe;
  std::vector<std::string> overrides;
  std::optional<int> ranks;
};

/// Makes the runs of an MLPerf submission that the recipe's output folder still lacks, one after
/// another, with the recipe's seed and the nine after it. Run N leaves `result_N.txt` and `run_N/`
/// there, and is checked as it ends. One that does not converge counts like any other; one that was
/// cut short is set aside in `interrupted/`, and starts over.
///
/// Progress goes to standard error. Throws Error if a run fails or a signal arrives, after which
/// the same request goes on from that run.
mlperf::Verdict run_campaign(const CampaignRequest& request, mlperf::Rulebook& rulebook);

}  // namespace lockstep
