#pragma once

#include <functional>

#include "base/error.h"
#include "parallel/groups.h"

namespace lockstep {

/// The others wait, so that a failure has one message and they touch nothing meanwhile.
inline void on_first_rank(const Groups& groups, const std::function<void()>& action) {
  if (groups.rank() == 0) action();
  groups.barrier("checks of the first rank");
}

/// For a failure that all ranks have found. The first reports it, and the rest fail as its peers.
inline void fail_together(const Groups& groups, const Error& error) {
  on_first_rank(groups, [&] { throw error; });
}

}  // namespace lockstep
