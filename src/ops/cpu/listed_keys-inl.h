// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_LISTED_KEYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_LISTED_KEYS_INL_H
#undef LOCKSTEP_LISTED_KEYS_INL_H
#else
#define LOCKSTEP_LISTED_KEYS_INL_H
#endif

#include <algorithm>
#include <array>
#include <vector>

#include "ops/cpu/attention_tiles-inl.h"

// Sparse attention takes one query at a time, because each has keys of its own. Its tiles of logits
// have a row for each listed key, and a lane for each of the heads that share them.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

/// One query's heads that share one key/value head.
struct HeadGroup {
  int64_t query = 0;
  int64_t kv_head = 0;
  Span heads;
};

/// The keys that one group of heads sees.
class ListedKeys {
 public:
  explicit ListedKeys(const SparseAttentionOptions& options)
      : options_(options), factors_(options.dropout) {}

  void list(const HeadGroup& group) {
    group_ = group;
    keys_.clear();
    for (int64_t set = 0; set < std::ssize(options_.sets); ++set) add_set(set);
  }

  int64_t count() const { return std::ssize(keys_); }

  template <typename Body>
  void for_each_tile(const Body& body) const {
    for (int64_t first = 0; first < count(); first += kTileKeys) {
      body(Span{first, std::min(kTileKeys, count() - first)});
    }
  }

  /// Copies these of the listed rows of [keys, kv heads, width].
  void gather(In tensor, Span tile, Matrix into) const {
    const Rows rows(tensor);
    const int64_t width = tensor.size(2);
    for (int64_t row = 0; row < tile.count; ++row) {
      copy_scaled(rows(keys_[tile.first + row].key, group_.kv_head), 1, into.row(row), width);
    }
  }

  /// Adds to them.
  void scatter(Matrix addends, Span tile, Out tensor) const {
    const Rows rows(tensor);
    const int64_t width = tensor.size(2);
    for (int64_t row = 0; row < tile.count; ++row) {
      const Row sum = rows(keys_[tile.first + row].key, group_.kv_head);
      for_each_vector(width,
                      [&](Span at) { sum.store(at, sum.load(at) + addends.row(row).load(at)); });
    }
  }

  HWY_INLINE Vector dropout_factors(int64_t listed, Span lanes) const {
    if (options_.dropout.rate == 0) return splat(1);
    const int64_t token_key = options_.dropout.token_keys.const_data_ptr<int64_t>()[group_.query];
    std::array<float, kLanes> factors{};
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      const int64_t head = options_.first_head + group_.heads.first + lanes.first + lane;
      factors[lane] = factors_(random_bits(token_key, head), keys_[listed].draw);
    }
    return hn::LoadU(kFloats, factors.data());
  }

 private:
  struct Key {
    int64_t key;
    int64_t draw;
  };

  void add_set(int64_t index) {
    const KeySet& set = options_.sets[index];
    const Span range = keys_seen(*set.ranges, {group_.query, 1});
    const auto add = [&](int64_t begin, int64_t end) {
      for (int64_t offset = begin; offset < std::min(end, range.count); ++offset) {
        keys_.push_back({set.first_key + range.first + offset, (index * kDrawsOfASet) + offset});
      }
    };
    if (!set.blocks.defined()) return add(0, range.count);
    const int64_t count = set.blocks.size(2);
    const int64_t* blocks = set.blocks.const_data_ptr<int64_t>() +
                            (((group_.query * set.blocks.size(1)) + group_.kv_head) * count);
    for (int64_t place = 0; place < count; ++place) {
      const int64_t block = blocks[place];
      if (block >= 0 && block < range.count) {
        add(block * set.block_size, (block + 1) * set.block_size);
      }
    }
  }

  const SparseAttentionOptions& options_;
  DropoutFactors factors_;
  HeadGroup group_;
  std::vector<Key> keys_;
};

/// A group's vectors from [queries, heads, width], both ways round.
class GroupVectors {
 public:
  GroupVectors(In tensor, int64_t heads)
      : tensor_(tensor), width_(tensor.size(2)), rows_(heads, width_), lanes_(width_, heads) {}

  int64_t width() const { return width_; }
  Matrix rows() { return rows_.matrix(); }    ///< [heads, width]
  Matrix lanes() { return lanes_.matrix(); }  ///< [width, heads]
  void clear() { rows_.clear(); }

  void read(const HeadGroup& group, float factor) {
    const Matrix by_row = rows();
    const Matrix by_lane = lanes();
    for (int64_t head = 0; head < group.heads.count; ++head) {
      copy_scaled(tensor_(group.query, group.heads.first + head), factor, by_row.row(head), width_);
      for (int64_t channel = 0; channel < width_; ++channel) {
        by_lane(channel, head) = by_row(head, channel);
      }
    }
  }

  /// Writes rows() to the tensor.
  void write(const HeadGroup& group, float factor) {
    for (int64_t head = 0; head < group.heads.count; ++head) {
      copy_scaled(rows().row(head), factor, tensor_(group.query, group.heads.first + head), width_);
    }
  }

 private:
  Rows tensor_;
  int64_t width_;
  Scratch rows_;
  Scratch lanes_;
};

/// The groups in order of query, cut into one part a thread.
class GroupWork {
 public:
  GroupWork(const AttentionRows& rows, const SparseAttentionOptions& options)
      : kv_heads_(rows.k.size(1)), heads_(rows.q.size(1) / kv_heads_) {
    std::vector<int64_t> costs(rows.q.size(0));
    for (int64_t query = 0; query < std::ssize(costs); ++query) {
      costs[query] = (most_keys_seen(options, query) + 1) * rows.q.size(1);
    }
    parts_ = split_work(costs);
  }

  const std::vector<Span>& parts() const { return parts_; }
  /// In one group.
  int64_t heads() const { return heads_; }

  template <typename Body>
  void for_each_group(Span queries, const Body& body) const {
    for (int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
      for (int64_t query = queries.first; query < queries.end(); ++query) {
        body(HeadGroup{query, kv_head, {kv_head * heads_, heads_}});
      }
    }
  }

 private:
  int64_t kv_heads_;
  int64_t heads_;
  std::vector<Span> parts_;
};

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
