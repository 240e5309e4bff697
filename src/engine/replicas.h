#pragma once

#include <cstdint>

#include "parallel/groups.h"
#include "parallel/store.h"
#include "plan/plan.h"

namespace lockstep {

/// Compares by hash every piece of a weight that several ranks hold. If any differs the first rank
/// throws, naming the parameter and the ranks. Collective.
void require_equal_replicas(const Plan& plan, const Groups& groups, const ParamStore& store,
                            int64_t step);

}  // namespace lockstep
