#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/sparse_attention.cpp"
#include <hwy/foreach_target.h>

#include <ATen/ATen.h>
#include <cmath>
#include <vector>

#include "ops/cpu/listed_keys-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// One thread's groups. It holds all the logits of one group at a time.
class SparseForward {
 public:
  SparseForward(const AttentionRows& rows, In sinks, const SparseAttentionOptions& options,
                int64_t heads)
      : rows_(rows),
        sinks_(sinks),
        scale_(static_cast<float>(options.scale)),
        keys_(options),
        q_(rows.q, heads),
        output_(rows.output, heads),
        k_(kTileKeys, q_.width()),
        v_(kTileKeys, output_.width()),
        maxima_(heads),
        totals_(heads) {}

  void run(const HeadGroup& group, float* log_sum_exp) {
    const int64_t heads = group.heads.count;
    keys_.list(group);
    q_.read(group, scale_);
    shares_.resize(keys_.count() * heads);
    const Matrix shares{shares_.data(), heads};
    keys_.for_each_tile([&](Span tile) {
      keys_.gather(rows_.k, tile, k_.matrix());
      multiply_tile({k_.matrix(), q_.lanes(), tile.count, q_.width(), heads}, Result::stored,
                    shares.from(tile.first));
    });
    for_each_vector(heads, [&](Span lanes) { softmax(shares, group, lanes); });
    for (int64_t head = 0; head < heads; ++head) {
      log_sum_exp[head] = totals_[head] == 0 ? 0 : maxima_[head] + std::log(totals_[head]);
    }

    output_.clear();
    keys_.for_each_tile([&](Span tile) {
      keys_.gather(rows_.v, tile, v_.matrix());
      multiply_tile(
          {shares.from(tile.first).transposed(), v_.matrix(), heads, tile.count, output_.width()},
          Result::added, output_.rows());
    });
    output_.write(group, 1);
  }

 private:
  /// Turns these lanes from logits into shares.
  HWY_INLINE void softmax(Matrix shares, const HeadGroup& group, Span lanes) {
    const Vector sinks = sinks_.from(group.heads.first).load(lanes);
    Vector maximum = sinks;
    for (int64_t key = 0; key < keys_.count(); ++key) {
      maximum = hn::Max(maximum, shares.row(key).load(lanes));
    }
    maximum = hn::IfThenZeroElse(maximum == splat(-kInfinity), maximum);
    Vector total = exponential(sinks - maximum);
    for (int64_t key = 0; key < keys_.count(); ++key) {
      const Vector share = exponential(shares.row(key).load(lanes) - maximum);
      total += share;
      shares.row(key).store(lanes, share);
    }
    const Vector reciprocal = splat(1) / total;
    for (int64_t key = 0; key < keys_.count(); ++key) {
      const Vector factors = reciprocal * keys_.dropout_factors(key, lanes);
      shares.row(key).store(lanes, shares.row(key).load(lanes) * factors);
    }
    Row(maxima_.data()).store(lanes, maximum);
    Row(totals_.data()).store(lanes, total);
  }

  const AttentionRows& rows_;
  Row sinks_;
  float scale_;
  ListedKeys keys_;
  GroupVectors q_;
  GroupVectors output_;
  Scratch k_;
  Scratch v_;
  std::vector<float> shares_;
  std::vector<float> maxima_;
  std::vector<float> totals_;
};

/// One thread's groups. Each tile's shares are computed again, from the saved log-sum-exp.
class SparseBackward {
 public:
  SparseBackward(const AttentionRows& rows, const SparseAttentionOptions& options,
                 const AttentionRows& grads, int64_t heads)
      : rows_(rows),
        grads_(grads),
        scale_(static_cast<float>(options.scale)),
        keys_(options),
        q_(rows.q, heads),
        q_grad_(grads.q, heads),
        output_grad_(grads.output, heads),
        k_(kTileKeys, q_.width()),
        v_(kTileKeys, output_grad_.width()),
        shares_(kTileKeys, heads),
        logit_grads_(kTileKeys, heads) {}

  void run(const HeadGroup& group, Row log_sum_exp, float* mean_grads) {
    const int64_t heads = group.heads.count;
    keys_.list(group);
    q_.read(group, scale_);
    output_grad_.read(group, 1);
    q_grad_.clear();
    const Rows output(rows_.output);
    for (int64_t head = 0; head < heads; ++head) {
      mean_grads[head] = dot(output(group.query, group.heads.first + head),
                             output_grad_.rows().row(head), output_grad_.width());
    }
    keys_.for_each_tile([&](Span tile) {
      multiply_with_keys(tile, heads);
      for_each_vector(heads, [&](Span lanes) {
        through_softmax(tile, lanes, log_sum_exp.load(lanes), Row(mean_grads).load(lanes));
      });
      add_gradients(tile, heads);
    });
    q_grad_.write(group, scale_);
  }

 private:
  void multiply_with_keys(Span tile, int64_t heads) {
    keys_.gather(rows_.k, tile, k_.matrix());
    keys_.gather(rows_.v, tile, v_.matrix());
    multiply_tile({k_.matrix(), q_.lanes(), tile.count, q_.width(), heads}, Result::stored,
                  shares_.matrix());
    multiply_tile({v_.matrix(), output_grad_.lanes(), tile.count, output_grad_.width(), heads},
                  Result::stored, logit_grads_.matrix());
  }

  /// Turns these lanes from logits into shares, and from the shares' gradients into the logits'.
  HWY_INLINE void through_softmax(Span tile, Span lanes, Vector log_sum_exp, Vector mean_grad) {
    for (int64_t key = 0; key < tile.count; ++key) {
      const Row shares = shares_.matrix().row(key);
      const Row grads = logit_grads_.matrix().row(key);
      const Vector share = exponential(shares.load(lanes) - log_sum_exp);
      const Vector factors = keys_.dropout_factors(tile.first + key, lanes);
      shares.store(lanes, share * factors);
      grads.store(lanes, share * hn::MulSub(grads.load(lanes), factors, mean_grad));
    }
  }

  /// The gathered keys and values give way to their gradients.
  void add_gradients(Span tile, int64_t heads) {
    const Matrix logit_grads = logit_grads_.matrix();
    multiply_tile({logit_grads.transposed(), k_.matrix(), heads, tile.count, q_.width()},
                  Result::added, q_grad_.rows());
    multiply_tile({logit_grads, q_.rows(), tile.count, heads, q_.width()}, Result::stored,
                  k_.matrix());
    multiply_tile({shares_.matrix(), output_grad_.rows(), tile.count, heads, output_grad_.width()},
                  Result::stored, v_.matrix());
    keys_.scatter(k_.matrix(), tile, grads_.k);
    keys_.scatter(v_.matrix(), tile, grads_.v);
  }

  const AttentionRows& rows_;
  const AttentionRows& grads_;
  float scale_;
  ListedKeys keys_;
  GroupVectors q_;
  GroupVectors q_grad_;
  GroupVectors output_grad_;
  Scratch k_;
  Scratch v_;
  Scratch shares_;
  Scratch logit_grads_;
};

/// A group's part of fp32 [queries, heads].
float* scalars_of(In tensor, const HeadGroup& group) {
  return tensor.data_ptr<float>() + (group.query * tensor.size(1)) + group.heads.first;
}

void sparse_attention(const AttentionRows& rows, In sinks, const SparseAttentionOptions& options,
                      Out log_sum_exp) {
  const GroupWork work(rows, options);
  for_each_part(work.parts(), [&](int64_t /*index*/, Span queries) {
    SparseForward pass(rows, sinks, options, work.heads());
    work.for_each_group(
        queries, [&](const HeadGroup& group) { pass.run(group, scalars_of(log_sum_exp, group)); });
  });
}

void sparse_attention_backward(const AttentionRows& rows, const SparseAttentionOptions& options,
                               In log_sum_exp, const AttentionRows& grads, Out mean_grads) {
  const GroupWork work(rows, options);
  // Any query may see any key, so each later part sums the keys' gradients apart.
  std::vector<AttentionRows> of_parts(work.parts().size(), grads);
  for (size_t part = 1; part < of_parts.size(); ++part) {
    of_parts[part].k = at::zeros_like(grads.k);
    of_parts[part].v = at::zeros_like(grads.v);
  }
  for_each_part(work.parts(), [&](int64_t index, Span queries) {
    SparseBackward pass(rows, options, of_parts[index], work.heads());
    work.for_each_group(queries, [&](const HeadGroup& group) {
      pass.run(group, Row(scalars_of(log_sum_exp, group)), scalars_of(mean_grads, group));
    });
  });
  for (size_t part = 1; part < of_parts.size(); ++part) {
    grads.k.add_(of_parts[part].k);
    grads.v.add_(of_parts[part].v);
  }
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(sparse_attention)
LOCKSTEP_EXPORT_KERNEL(sparse_attention_backward)
}  // namespace lockstep::ops::cpu
#endif
