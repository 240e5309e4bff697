// Compiled once for each target, and so guarded by Highway's toggle.
#if defined(LOCKSTEP_ATTENTION_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_ATTENTION_TILES_INL_H
#undef LOCKSTEP_ATTENTION_TILES_INL_H
#else
#define LOCKSTEP_ATTENTION_TILES_INL_H
#endif

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <vector>

#include "ops/cpu/draws.h"
#include "ops/cpu/tile_product-inl.h"

// Attention works on tiles of logits with a row for each key and a lane for each query. Softmax and
// masks then need no step across lanes, and keys and values are read where they lie.

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {

/// As many as the widest panel of `multiply_tile` has columns.
inline constexpr int64_t kTileQueries = kLanes >= 16 ? 64 : 32;
inline constexpr int64_t kTileKeys = 96;

/// A matrix that owns its memory.
class Scratch {
 public:
  Scratch(int64_t rows, int64_t columns)
      : values_(std::max<int64_t>(1, rows * columns)), columns_(columns) {}

  Matrix matrix() { return {values_.data(), columns_}; }
  void clear() { std::ranges::fill(values_, 0.0F); }

 private:
  hwy::AlignedVector<float> values_;
  int64_t columns_;
};

/// One head's rows of fp32 [heads, rows, columns].
inline Matrix head_matrix(const at::Tensor& tensor, int64_t head) {
  return Matrix{tensor.data_ptr<float>(), tensor.size(2)}.from(head * tensor.size(1));
}

/// A tile's vectors of one head, both ways round. Lanes past the last query hold zeros.
class QueryVectors {
 public:
  explicit QueryVectors(const at::Tensor& tensor)
      : tensor_(tensor),
        width_(tensor.size(2)),
        rows_(kTileQueries, width_),
        lanes_(width_, kTileQueries) {}

  int64_t width() const { return width_; }
  Matrix rows() { return rows_.matrix(); }    ///< [queries, width]
  Matrix lanes() { return lanes_.matrix(); }  ///< [width, queries]
  void clear() { lanes_.clear(); }

  void read(Span queries, int64_t head, float factor) {
    if (queries.count < kTileQueries) clear();
    const Matrix by_row = rows();
    const Matrix by_lane = lanes();
    for (int64_t query = 0; query < queries.count; ++query) {
      copy_scaled(tensor_(queries.first + query, head), factor, by_row.row(query), width_);
    }
    copy_transposed(by_row, queries.count, width_, by_lane);
  }

  /// Writes lanes() to the tensor.
  void write(Span queries, int64_t head, float factor) {
    const Matrix by_row = rows();
    copy_transposed(lanes(), width_, queries.count, by_row);
    for (int64_t query = 0; query < queries.count; ++query) {
      copy_scaled(by_row.row(query), factor, tensor_(queries.first + query, head), width_);
    }
  }

 private:
  static void copy_transposed(Matrix from, int64_t rows, int64_t columns, Matrix to) {
    for (int64_t row = 0; row < rows; ++row) {
      HWY_UNROLL(8)
      for (int64_t column = 0; column < columns; ++column) to(column, row) = from(row, column);
    }
  }

  Rows tensor_;
  int64_t width_;
  Scratch rows_;
  Scratch lanes_;
};

/// Which keys a tile's queries see, and which of those dropout keeps.
class TileMask {
 public:
  TileMask(const AttentionOptions& options, Span queries, int64_t head)
      : factors_(options.dropout),
        drops_(options.dropout.rate > 0),
        seen_(keys_seen(*options.mask, queries)) {
    std::copy_n(&options.mask->begin[queries.first], queries.count, begin_.begin());
    std::copy_n(&options.mask->end[queries.first], queries.count, end_.begin());
    const int32_t latest_begin = std::ranges::max(begin_);
    seen_by_all_ = {latest_begin, std::ranges::min(end_) - latest_begin};
    if (!drops_) return;
    const int64_t* token_keys = options.dropout.token_keys.const_data_ptr<int64_t>();
    for (int64_t query = 0; query < queries.count; ++query) {
      stream_keys_[query] =
          random_bits(token_keys[queries.first + query], options.first_head + head);
    }
  }

  /// Calls body(keys) for each tile of keys of which some query sees a part.
  template <typename Body>
  void for_each_key_tile(const Body& body) const {
    for (int64_t first = seen_.first; first < seen_.end(); first += kTileKeys) {
      const Span keys{first, std::min(kTileKeys, seen_.end() - first)};
      if (any_sees(keys)) body(keys);
    }
  }

  /// The logits of one key, with −∞ for the queries that do not see it.
  HWY_INLINE Vector masked(Vector logits, int64_t key, Span lanes) const {
    if (key >= seen_by_all_.first && key < seen_by_all_.end()) return logits;
    const hn::RebindToSigned<decltype(kFloats)> integers;
    const auto index = hn::Set(integers, static_cast<int32_t>(key));
    const auto sees = hn::AndNot(index < hn::LoadU(integers, &begin_[lanes.first]),
                                 index < hn::LoadU(integers, &end_[lanes.first]));
    return hn::IfThenElse(hn::RebindMask(kFloats, sees), logits, splat(-kInfinity));
  }

  HWY_INLINE Vector dropout_factors(int64_t key, Span lanes) const {
    return drops_ ? draw(key, lanes) : splat(1);
  }

 private:
  bool any_sees(Span keys) const {
    for (int64_t query = 0; query < kTileQueries; ++query) {
      if (begin_[query] < keys.end() && end_[query] > keys.first) return true;
    }
    return false;
  }

  HWY_INLINE Vector draw(int64_t key, Span lanes) const {
    std::array<float, kLanes> factors;
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const int64_t query = lanes.first + lane;
      factors[lane] = factors_(stream_keys_[query], key - begin_[query]);
    }
    return hn::LoadU(kFloats, factors.data());
  }

  DropoutFactors factors_;
  bool drops_;
  Span seen_;
  Span seen_by_all_;
  std::array<int32_t, kTileQueries> begin_{};
  std::array<int32_t, kTileQueries> end_{};
  std::array<uint64_t, kTileQueries> stream_keys_{};
};

/// The work in order of key/value head, then of tile of queries, cut into one part a thread.
class AttentionWork {
 public:
  AttentionWork(const AttentionRows& rows, const KeyRanges& mask)
      : queries_(rows.q.size(0)),
        tiles_((queries_ + kTileQueries - 1) / kTileQueries),
        group_(rows.q.size(1) / rows.k.size(0)) {
    std::vector<int64_t> costs(rows.k.size(0) * tiles_);
    for (int64_t item = 0; item < std::ssize(costs); ++item) {
      costs[item] = (keys_seen(mask, queries(item)).count + 1) * kTileQueries * group_;
    }
    parts_ = split_work(costs);
  }

  const std::vector<Span>& parts() const { return parts_; }
  int64_t kv_head(int64_t item) const { return item / tiles_; }

  /// Calls body(queries, head, key/value head) for each tile of the part.
  template <typename Body>
  void for_each_tile(Span part, const Body& body) const {
    for (int64_t item = part.first; item < part.end(); ++item) {
      for (int64_t member = 0; member < group_; ++member) {
        body(queries(item), (kv_head(item) * group_) + member, kv_head(item));
      }
    }
  }

 private:
  Span queries(int64_t item) const {
    const int64_t first = item % tiles_ * kTileQueries;
    return {first, std::min(kTileQueries, queries_ - first)};
  }

  int64_t queries_;
  int64_t tiles_;
  int64_t group_;
  std::vector<Span> parts_;
};

}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
