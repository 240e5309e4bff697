#include "parallel/store.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep {
namespace {

/// For each parameter the units that use it, on any stage.
std::vector<std::vector<UnitId>> users_of_params(const Plan& plan) {
  std::vector<std::vector<UnitId>> users(plan.model.params.size());
  for (UnitId unit = 0; std::cmp_less(unit, plan.model.units.size()); ++unit) {
    for (const ParamId id : plan.model.units[unit].params) users[id].push_back(unit);
  }
  return users;
}

}  // namespace

ParamStore::ParamStore(const Plan& plan, const Groups& groups, Purpose purpose)
    : accumulation_(plan.accumulation) {
  for (const ParamId id : plan.params_of(groups.stage())) {
    shards_.push_back({.id = id, .holding = plan.holding(id, groups.rank())});
  }

  using Key = std::tuple<std::vector<UnitId>, MeshKind, ParamKind, at::ScalarType>;
  const std::vector<std::vector<UnitId>> users = users_of_params(plan);
  std::map<Key, std::vector<Bucket::Member>> buckets;
  for (Shard& shard : shards_) {
    const ParamSpec& spec = plan.param(shard.id);
    const Key key{users[shard.id], spec.mesh, spec.kind, dtype_of(spec, plan.precision)};
    buckets[key].push_back({.shard = &shard, .weight = &weights_[shard.id]});
  }

  for (auto& [key, members] : buckets) {
    entries_.push_back({.bucket = Bucket(plan, groups, std::move(members), purpose)});
    for (const UnitId unit : std::get<0>(key)) {
      if (plan.placements[unit].stage != groups.stage()) continue;
      entries_of_unit_[unit].push_back(&entries_.back());
      ++entries_.back().units;
    }
  }
}

const Shard* ParamStore::find(ParamId id) const {
  const auto found = std::ranges::lower_bound(shards_, id, {}, &Shard::id);
  return found != shards_.end() && found->id == id ? &*found : nullptr;
}

std::vector<StateTensor> ParamStore::state() const {
  std::vector<StateTensor> tensors;
  tensors.reserve(shards_.size());
  for (const Shard& shard : shards_) {
    tensors.push_back({&shard, std::string(kWeightSlot), shard.value});
  }
  return tensors;
}

void ParamStore::refresh() {
  for (Entry& entry : entries_) entry.bucket.refresh();
}

int64_t ParamStore::gradient_bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.bucket.gradient_bytes();
  return bytes;
}

void ParamStore::request(UnitId unit) {
  for (Entry* entry : entries_of_unit_[unit]) entry->bucket.request();
}

void ParamStore::await(UnitId unit) {
  for (Entry* entry : entries_of_unit_[unit]) entry->bucket.await();
}

void ParamStore::release(UnitId unit) {
  for (Entry* entry : entries_of_unit_[unit]) entry->bucket.release();
}

void ParamStore::begin_step(int micro_batches) {
  for (Entry& entry : entries_) {
    // Otherwise a tied embedding would be gathered three times a micro-batch.
    if (entry.units > 1) entry.bucket.request();
    if (!entry.bucket.has_gradients()) continue;
    entry.bucket.zero_gradients();
    entry.backward_passes_left = entry.units * micro_batches;
  }
}

void ParamStore::begin_backward(UnitId unit) {
  for (Entry* entry : entries_of_unit_[unit]) {
    if (entry->bucket.has_gradients()) entry->bucket.open_gradients();
  }
}

void ParamStore::end_backward(UnitId unit) {
  finish_scatter();
  for (Entry* entry : entries_of_unit_[unit]) {
    Bucket& bucket = entry->bucket;
    if (!bucket.has_gradients()) continue;
    const bool is_last = --entry->backward_passes_left == 0;
    const bool ends_micro_batch = entry->backward_passes_left % entry->units == 0;
    if (!bucket.is_sharded()) {
      if (is_last) bucket.start_replica_sum();
    } else if (is_last || (ends_micro_batch && accumulation_ == Accumulation::sharded)) {
      bucket.start_scatter();
      scatters_.push_back({&bucket, is_last});
    }
  }
}

void ParamStore::finish_scatter() {
  for (const auto& [bucket, is_last] : std::exchange(scatters_, {})) {
    bucket->finish_scatter();
    if (is_last) bucket->start_replica_sum();
  }
}

void ParamStore::finish_step() {
  finish_scatter();
  for (Entry& entry : entries_) {
    if (entry.units > 1) entry.bucket.release();
    if (entry.bucket.has_gradients()) entry.bucket.finish_sums();
  }
}

}  // namespace lockstep
