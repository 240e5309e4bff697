#pragma once

#include <deque>
#include <map>
#include <vector>

#include "ops/weight.h"
#include "parallel/bucket.h"
#include "parallel/groups.h"
#include "parallel/shard.h"
#include "plan/plan.h"

namespace lockstep {

/// One rank's parameters and gradients. All ranks of a stage make the same calls in the same order.
/// It starts as zeros. For evaluation it has no gradients.
class ParamStore {
 public:
  ParamStore(const Plan& plan, const Groups& groups, Purpose purpose);
  ParamStore(const ParamStore&) = delete;
  ParamStore& operator=(const ParamStore&) = delete;

  /// One for each parameter of this stage, by ascending id. Call refresh() after changing values.
  const std::vector<Shard>& shards() const { return shards_; }
  /// Null for a parameter of another stage.
  const Shard* find(ParamId id) const;
  /// The master copies, in the slot kWeightSlot.
  std::vector<StateTensor> state() const;
  void refresh();
  /// What gradients take at this moment.
  int64_t gradient_bytes() const;

  /// It has a value between await() and release() of a unit that uses it.
  const ops::Weight& weight(ParamId id) const { return weights_.at(id); }

  /// Starts to gather a unit's weights. Each call needs one release().
  void request(UnitId unit);
  void await(UnitId unit);
  void release(UnitId unit);

  /// Zeroes the gradients. Every unit will now have this many backward passes.
  void begin_step(int micro_batches);
  void begin_backward(UnitId unit);
  /// Starts whichever reductions have become possible.
  void end_backward(UnitId unit);
  /// Afterwards every shard's gradient is the sum over all ranks.
  void finish_step();

 private:
  struct Entry {
    Bucket bucket;
    int units = 0;
    int backward_passes_left = 0;
  };

  void finish_scatter();

  Accumulation accumulation_;
  std::vector<Shard> shards_;
  std::map<ParamId, ops::Weight> weights_;
  std::deque<Entry> entries_;
  std::map<UnitId, std::vector<Entry*>> entries_of_unit_;
  /// A unit's scatters stay in flight during the next unit's backward pass.
  struct Scatter {
    Bucket* bucket;
    bool is_last;
  };
  std::vector<Scatter> scatters_;
};

}  // namespace lockstep
