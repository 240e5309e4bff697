#pragma once

#include <cstdint>

#include "engine/metrics_log.h"
#include "engine/task.h"
#include "engine/trainer.h"

namespace lockstep {

/// The trained elements that the ranks own between them. Collective.
int64_t count_owned_elements(const Plan& plan, const Trainer& trainer);

/// The content of summary.json: each configured quantity beside the one observed.
Json summarise(const Recipe& recipe, const Task& task, const Trainer& trainer,
               const LoggedTotals& logged, int64_t owned_elements);

}  // namespace lockstep
