#include "models/kv_cache.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <set>

#include "base/error.h"
#include "ops/upload.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

/// Growing by a half keeps the cost of moving the shelves constant for each token.
int64_t capacity_for(int64_t length, int64_t capacity) {
  constexpr int64_t kStep = 32;
  if (length <= capacity) return capacity;
  return round_up(std::max(length, capacity + (capacity / 2)), kStep);
}

at::Tensor new_shelf(const at::Tensor& x, Shelf kind, int64_t slots, int64_t capacity) {
  if (kind == Shelf::columns) {
    return at::zeros({x.size(1), 1, slots, capacity}, x.options().dtype(at::kFloat)).movedim(0, 3);
  }
  std::vector<int64_t> shape{kind == Shelf::rows_twice ? 2 : 1, slots, capacity};
  shape.insert(shape.end(), x.sizes().begin() + 1, x.sizes().end());
  return at::zeros(shape, x.options());
}

}  // namespace

void KvCache::roll_back(int64_t slot, int64_t length) {
  if (length < 0 || length > lengths_.at(slot)) {
    throw Error("cannot roll a cache of {} tokens back to {}", lengths_.at(slot), length);
  }
  lengths_[slot] = length;
}

CachedPass::CachedPass(KvCache& cache, const std::vector<Continuation>& continuations)
    : cache_(cache) {
  std::set<int64_t> slots;
  int64_t longest = 0;
  for (const auto& [slot, ids] : continuations) {
    if (!slots.insert(slot).second) throw Error("one pass continues slot {} twice", slot);
    longest = std::max(longest, cache.length(slot) + std::ssize(ids));
  }
  const int64_t capacity = capacity_for(longest, cache.capacity_);
  if (2 * capacity * cache.slots() > std::numeric_limits<int32_t>::max()) {
    throw Error("cannot cache {} sequences of {} tokens; take fewer at once", cache.slots(),
                longest);
  }
  cache.capacity_ = capacity;

  std::vector<int64_t> places;
  for (const auto& [slot, ids] : continuations) {
    runs_.push_back({std::ssize(ids_), std::ssize(ids), cache.length(slot), slot * capacity});
    for (const int64_t id : ids) {
      const int64_t position = cache.lengths_[slot]++;
      ids_.push_back(id);
      positions_.push_back(static_cast<int32_t>(position));
      places.push_back((slot * capacity) + position);
    }
  }
  places_ = at::tensor(places);
}

Row CachedPass::as_row(int64_t multiple) const {
  Row row = empty_row(round_up(std::ssize(ids_), multiple));
  std::ranges::copy(ids_, row.ids.begin());
  std::ranges::copy(positions_, row.positions.begin());
  row.length = std::ssize(ids_);
  return row;
}

at::Tensor CachedPass::keep(const std::string& name, const at::Tensor& x, Shelf kind) const {
  return put(name, places_, x.narrow(0, 0, std::ssize(ids_)), kind);
}

at::Tensor CachedPass::put(const std::string& name, const at::Tensor& places, const at::Tensor& x,
                           Shelf kind) const {
  at::Tensor& shelf = cache_.shelves_[name];
  if (!shelf.defined() || shelf.size(2) < cache_.capacity_) {
    const at::Tensor larger = new_shelf(x, kind, cache_.slots(), cache_.capacity_);
    if (shelf.defined()) larger.narrow(2, 0, shelf.size(2)).copy_(shelf);
    shelf = larger;
  }
  return shelf.flatten(0, 2).index_copy_(0, ops::upload(places, x.device()),
                                         x.to(shelf.scalar_type()));
}

std::shared_ptr<const ops::KeyRanges> CachedPass::causal_mask(const std::vector<int64_t>& queries,
                                                              std::optional<int64_t> window) const {
  auto mask = std::make_shared<ops::KeyRanges>();
  const int64_t* places = places_.const_data_ptr<int64_t>();
  for (const int64_t token : queries) {
    const bool is_real = token < std::ssize(ids_);
    const int64_t end = is_real ? places[token] + 1 : 0;
    const int64_t so_far = is_real ? positions_[token] + 1 : 0;
    mask->begin.push_back(static_cast<int32_t>(end - std::min(so_far, window.value_or(so_far))));
    mask->end.push_back(static_cast<int32_t>(end));
  }
  return mask;
}

}  // namespace lockstep
