#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/rows.h"
#include "ops/attention.h"

namespace lockstep {

/// What attention remembers of several sequences on one rank. Each sequence has a slot. A block
/// keeps its rows on shelves, in which a slot's rows lie together, so they are read in place.
class KvCache {
 public:
  explicit KvCache(int64_t slots) : lengths_(slots) {}

  int64_t slots() const { return std::ssize(lengths_); }
  int64_t length(int64_t slot) const { return lengths_.at(slot); }

  /// Forgets all but the first `length` tokens of a slot. With 0 it is free for another sequence.
  void roll_back(int64_t slot, int64_t length);

 private:
  friend class CachedPass;

  std::vector<int64_t> lengths_;
  int64_t capacity_ = 0;                       ///< Rows for each slot.
  std::map<std::string, at::Tensor> shelves_;  ///< Each [regions, slots, capacity, …].
};

/// Further tokens for one slot.
struct Continuation {
  int64_t slot = 0;
  std::vector<int64_t> ids;
};

enum class Shelf : uint8_t {
  rows,
  rows_twice,  ///< A second region of as many rows follows the tokens'.
  columns,     ///< Stored transposed and in fp32, as an indexer reads its keys.
};

/// One forward pass that adds to a cache. Its tokens are the continuations, end to end.
class CachedPass {
 public:
  /// One continuation's place.
  struct Run {
    int64_t first_token = 0;  ///< Among the pass's.
    int64_t count = 0;
    int64_t first_position = 0;
    int64_t slot_row = 0;  ///< The row of a shelf that has the sequence's first token.
  };

  /// Counts the tokens as cached. A slot may appear only once.
  CachedPass(KvCache& cache, const std::vector<Continuation>& continuations);

  const std::vector<Run>& runs() const { return runs_; }
  /// In one region of a shelf.
  int64_t rows() const { return cache_.slots() * cache_.capacity_; }

  /// The tokens with their positions, padded to a multiple.
  Row as_row(int64_t multiple) const;

  /// Puts the pass's tokens' rows on the named shelf, and returns all of it as [rows, …].
  at::Tensor keep(const std::string& name, const at::Tensor& x, Shelf kind = Shelf::rows) const;
  /// The same for any rows of the shelf, which `places` numbers on the host.
  at::Tensor put(const std::string& name, const at::Tensor& places, const at::Tensor& x,
                 Shelf kind) const;

  /// For these tokens of the pass against the rows of a shelf. Padding sees nothing.
  std::shared_ptr<const ops::KeyRanges> causal_mask(const std::vector<int64_t>& queries,
                                                    std::optional<int64_t> window) const;

 private:
  KvCache& cache_;
  std::vector<Run> runs_;
  std::vector<int64_t> ids_;
  std::vector<int32_t> positions_;
  at::Tensor places_;  ///< int64 [tokens], on the host: each one's row of a shelf.
};

}  // namespace lockstep
