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

  /// Takes in another's terms and counters.
  void add_sums(const Tally& other);

  /// Over all ranks, from one reduction in fp64. Collective.
  Sums sums(const Task& task, const Groups& groups) const;

  /// Reduced over the stage. Collective.
  Statistics statistics(const Groups& groups) const;

 private:
  void add_sum(const std::string& name, const at::Tensor& part);

  std::map<std::string, at::Tensor> sums_;
  std::map<std::string, Statistic> statistics_;
};

/// What a term's numerator is divided by.
double denominator_of(const Task& task, size_t term, const Counts& counts, const Sums& sums);

Counts& operator+=(Counts& total, const Counts& more);

/// The sum over the data-parallel ranks. Collective.
Counts summed_over_data(const Counts& own, const Groups& groups);

}  // namespace lockstep
