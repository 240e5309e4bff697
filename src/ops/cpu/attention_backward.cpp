#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/attention_backward.cpp"
#include <hwy/foreach_target.h>

#include <ATen/ATen.h>
#include <algorithm>
#include <array>

#include "ops/cpu/attention_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// Where a tile adds its gradients for one key/value head.
struct KeyGrads {
  Matrix k;
  Matrix v;
};

/// One thread's tiles. Each tile's shares are computed again, from the saved log-sum-exp.
class BackwardPass {
 public:
  BackwardPass(const AttentionRows& rows, const AttentionOptions& options, In log_sum_exp,
               const AttentionRows& grads)
      : rows_(rows),
        options_(options),
        all_log_sum_exp_{log_sum_exp.data_ptr<float>(), rows.q.size(0)},
        q_(rows.q),
        q_grad_(grads.q),
        output_grad_(grads.output) {}

  void run(Span queries, int64_t head, int64_t kv_head, const KeyGrads& grads) {
    const TileMask mask(options_, queries, head);
    const Matrix shares = shares_.matrix();
    const Matrix logit_grads = logit_grads_.matrix();
    const int64_t width = q_.width();
    const int64_t value_width = output_grad_.width();
    read(queries, head);
    mask.for_each_key_tile([&](Span keys) {
      const Matrix k = head_matrix(rows_.k, kv_head).from(keys.first);
      const Matrix v = head_matrix(rows_.v, kv_head).from(keys.first);
      multiply_tile({k, q_.lanes(), keys.count, width, kTileQueries}, Result::stored, shares);
      multiply_tile({v, output_grad_.lanes(), keys.count, value_width, kTileQueries},
                    Result::stored, logit_grads);
      for_each_vector(kTileQueries, [&](Span lanes) { through_softmax(mask, keys, lanes); });
      multiply_tile({shares, output_grad_.rows(), keys.count, queries.count, value_width},
                    Result::added, grads.v.from(keys.first));
      multiply_tile({logit_grads, q_.rows(), keys.count, queries.count, width}, Result::added,
                    grads.k.from(keys.first));
      multiply_tile({k.transposed(), logit_grads, width, keys.count, kTileQueries}, Result::added,
                    q_grad_.lanes());
    });
    q_grad_.write(queries, head, static_cast<float>(options_.scale));
  }

 private:
  void read(Span queries, int64_t head) {
    q_.read(queries, head, static_cast<float>(options_.scale));
    output_grad_.read(queries, head, 1);
    q_grad_.clear();
    const Rows output(rows_.output);
    for (int64_t query = 0; query < queries.count; ++query) {
      log_sum_exp_[query] = all_log_sum_exp_(head, queries.first + query);
      mean_grads_[query] = dot(output(queries.first + query, head), output_grad_.rows().row(query),
                               output_grad_.width());
    }
  }

  /// Turns these lanes from logits into shares, and from the shares' gradients into the logits'.
  HWY_INLINE void through_softmax(const TileMask& mask, Span keys, Span lanes) {
    const Matrix shares = shares_.matrix();
    const Matrix grads = logit_grads_.matrix();
    const Vector log_sum_exp = Row(log_sum_exp_.data()).load(lanes);
    const Vector mean_grad = Row(mean_grads_.data()).load(lanes);
    for (int64_t key = 0; key < keys.count; ++key) {
      const Vector logits = mask.masked(shares.row(key).load(lanes), keys.first + key, lanes);
      const Vector share = exponential(logits - log_sum_exp);
      const Vector factors = mask.dropout_factors(keys.first + key, lanes);
      shares.row(key).store(lanes, share * factors);
      grads.row(key).store(lanes,
                           share * hn::MulSub(grads.row(key).load(lanes), factors, mean_grad));
    }
  }

  const AttentionRows& rows_;
  const AttentionOptions& options_;
  Matrix all_log_sum_exp_;
  QueryVectors q_;
  QueryVectors q_grad_;
  QueryVectors output_grad_;
  Scratch shares_{kTileKeys, kTileQueries};
  Scratch logit_grads_{kTileKeys, kTileQueries};
  std::array<float, kTileQueries> log_sum_exp_{};
  std::array<float, kTileQueries> mean_grads_{};  ///< Of the shares, weighted by the shares.
};

void attention_backward(const AttentionRows& rows, const AttentionOptions& options, In log_sum_exp,
                        const AttentionRows& grads) {
  const AttentionWork work(rows, *options.mask);
  // A part may start in the head where the one before it ends, so each later part adds its first
  // head's gradients into a buffer of its own.
  const int64_t later_parts = std::max<int64_t>(0, std::ssize(work.parts()) - 1);
  const at::Tensor k_apart = grads.k.new_zeros({later_parts, grads.k.size(1), grads.k.size(2)});
  const at::Tensor v_apart = grads.v.new_zeros({later_parts, grads.v.size(1), grads.v.size(2)});
  for_each_part(work.parts(), [&](int64_t index, Span part) {
    BackwardPass pass(rows, options, log_sum_exp, grads);
    work.for_each_tile(part, [&](Span queries, int64_t head, int64_t kv_head) {
      const bool apart = index > 0 && kv_head == work.kv_head(part.first);
      pass.run(queries, head, kv_head,
               apart ? KeyGrads{head_matrix(k_apart, index - 1), head_matrix(v_apart, index - 1)}
                     : KeyGrads{head_matrix(grads.k, kv_head), head_matrix(grads.v, kv_head)});
    });
  });
  for (int64_t later = 0; later < later_parts; ++later) {
    const int64_t kv_head = work.kv_head(work.parts()[later + 1].first);
    grads.k[kv_head].add_(k_apart[later]);
    grads.v[kv_head].add_(v_apart[later]);
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(attention_backward)
}  // namespace lockstep::ops::cpu
#endif
