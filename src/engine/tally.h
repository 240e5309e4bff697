#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/task.h"
#include "models/flow.h"
#include "parallel/groups.h"
#include "parallel/shard.h"

namespace lockstep {

/// Adds up, on the device, the terms and statistics of one rank's passes.
class Tally {
 public:
  void add(const Flow& flow);

  /// Each term's numerator over all ranks. Collective.
  std::vector<double> numerators(const std::vector<TermWeight>& terms, const Groups& groups) const;

  /// Reduced over the stage. Collective.
  Statistics statistics(const Groups& groups) const;

 private:
  std::map<std::string, at::Tensor> sums_;
  std::map<std::string, Statistic> statistics_;
};

Counts& operator+=(Counts& total, const Counts& more);

/// The sum over the data-parallel ranks. Collective.
Counts summed_over_data(const Counts& own, const Groups& groups);

/// Collective.
int64_t largest_over_ranks(int64_t own, const Groups& groups, std::string_view label);

}  // namespace lockstep
