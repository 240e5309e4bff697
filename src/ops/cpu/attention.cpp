#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <cmath>

#include "ops/cpu/attention_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// One thread's tiles. Softmax is kept up to date as the keys go by: each query has the largest
/// logit so far, and a total and an output that are relative to it.
class ForwardPass {
 public:
  ForwardPass(const AttentionRows& rows, const AttentionOptions& options)
      : rows_(rows), options_(options), q_(rows.q), output_(rows.output) {}

  void run(Span queries, int64_t head, int64_t kv_head) {
    const TileMask mask(options_, queries, head);
    const Matrix k = head_matrix(rows_.k, kv_head);
    const Matrix v = head_matrix(rows_.v, kv_head);
    const Matrix shares = shares_.matrix();
    q_.read(queries, head, static_cast<float>(options_.scale));
    output_.clear();
    maxima_.fill(-kInfinity);
    totals_.fill(0);
    mask.for_each_key_tile([&](Span keys) {
      multiply_tile({k.from(keys.first), q_.lanes(), keys.count, q_.width(), kTileQueries},
                    Result::stored, shares);
      for_each_vector(kTileQueries, [&](Span lanes) { update_softmax(mask, keys, lanes); });
      multiply_tile(
          {v.from(keys.first).transposed(), shares, output_.width(), keys.count, kTileQueries},
          Result::added, output_.lanes());
    });
    for_each_vector(kTileQueries, [&](Span lanes) {
      const Vector total = Row(totals_.data()).load(lanes);
      scale_output(lanes, hn::IfThenZeroElse(total == splat(0), splat(1) / total));
    });
    output_.write(queries, head, 1);
  }

  /// Of the last tile that was run.
  float maximum(int64_t query) const { return maxima_[query]; }
  float log_sum_exp(int64_t query) const {
    return totals_[query] == 0 ? 0 : maxima_[query] + std::log(totals_[query]);
  }

 private:
  /// Turns these lanes of the tile from logits into shares.
  HWY_INLINE void update_softmax(const TileMask& mask, Span keys, Span lanes) {
    const Matrix shares = shares_.matrix();
    const Vector old_maximum = Row(maxima_.data()).load(lanes);
    Vector maximum = old_maximum;
    for (int64_t key = 0; key < keys.count; ++key) {
      const Vector logits = mask.masked(shares.row(key).load(lanes), keys.first + key, lanes);
      shares.row(key).store(lanes, logits);
      maximum = hn::Max(maximum, logits);
    }
    const Vector shift = hn::IfThenZeroElse(maximum == splat(-kInfinity), maximum);
    Vector total = splat(0);
    for (int64_t key = 0; key < keys.count; ++key) {
      const Vector share = exponential(shares.row(key).load(lanes) - shift);
      total += share;
      shares.row(key).store(lanes, share * mask.dropout_factors(keys.first + key, lanes));
    }
    const Vector shrink = exponential(old_maximum - shift);
    const Row totals(totals_.data());
    totals.store(lanes, hn::MulAdd(totals.load(lanes), shrink, total));
    Row(maxima_.data()).store(lanes, maximum);
    scale_output(lanes, shrink);
  }

  HWY_INLINE void scale_output(Span lanes, Vector factors) {
    const Matrix output = output_.lanes();
    for (int64_t channel = 0; channel < output_.width(); ++channel) {
      output.row(channel).store(lanes, output.row(channel).load(lanes) * factors);
    }
  }

  const AttentionRows& rows_;
  const AttentionOptions& options_;
  QueryVectors q_;
  QueryVectors output_;
  Scratch shares_{kTileKeys, kTileQueries};
  std::array<float, kTileQueries> maxima_{};
  std::array<float, kTileQueries> totals_{};
};

void attention(const AttentionRows& rows, const AttentionOptions& options, Out log_sum_exp,
               Out maxima) {
  const Matrix totals{log_sum_exp.data_ptr<float>(), rows.q.size(0)};
  const Matrix largest{maxima.data_ptr<float>(), rows.q.size(0)};
  const AttentionWork work(rows, *options.mask);
  for_each_part(work.parts(), [&](int64_t /*index*/, Span part) {
    ForwardPass pass(rows, options);
    work.for_each_tile(part, [&](Span queries, int64_t head, int64_t kv_head) {
      pass.run(queries, head, kv_head);
      for (int64_t query = 0; query < queries.count; ++query) {
        totals(head, queries.first + query) = pass.log_sum_exp(query);
        largest(head, queries.first + query) = pass.maximum(query);
      }
    });
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(attention)
}  // namespace lockstep::ops::cpu
#endif
