#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/streams.cpp"
#include <hwy/foreach_target.h>

#include <vector>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// A token's rows [n, width] of a tensor, or its one row, with a weight to each of m results.
struct Sources {
  Sources(In values, In all_weights)
      : rows(values),
        weights(all_weights.data_ptr<float>()),
        n(values.dim() == 3 ? values.size(1) : 1),
        m(all_weights.size(-1)) {}

  HWY_INLINE float& weight(int64_t token, int64_t source, int64_t result) const {
    return weights[(((token * n) + source) * m) + result];
  }

  Rows rows;
  float* weights;
  int64_t n;
  int64_t m;
};

std::vector<Sources> sources_of(const StreamTerms& terms) {
  std::vector<Sources> all{{terms.streams, terms.mix}};
  if (terms.output.defined()) all.emplace_back(terms.output, terms.write);
  return all;
}

void mix_streams(const StreamTerms& terms, Out mixed) {
  const std::vector<Sources> all = sources_of(terms);
  const Rows results(mixed);
  const int64_t m = mixed.size(1);
  const int64_t width = mixed.size(2);
  for_each_item(mixed.size(0) * m, terms.streams.size(1) * width, [&](int64_t item) {
    const int64_t token = item / m;
    const int64_t result = item % m;
    for_each_vector(width, [&](Span at) {
      Vector sum = splat(0);
      for (const Sources& sources : all) {
        for (int64_t source = 0; source < sources.n; ++source) {
          const Vector weight = splat(sources.weight(token, source, result));
          sum = hn::MulAdd(sources.rows(token, source).load(at), weight, sum);
        }
      }
      results(token, result).store(at, sum);
    });
  });
}

void token_backward(int64_t token, const Sources& sources, const Rows& result_grads, int64_t width,
                    const Sources& grads) {
  for (int64_t source = 0; source < sources.n; ++source) {
    for (int64_t result = 0; result < sources.m; ++result) {
      grads.weight(token, source, result) =
          dot(sources.rows(token, source), result_grads(token, result), width);
    }
    for_each_vector(width, [&](Span at) {
      Vector sum = splat(0);
      for (int64_t result = 0; result < sources.m; ++result) {
        const Vector weight = splat(sources.weight(token, source, result));
        sum = hn::MulAdd(result_grads(token, result).load(at), weight, sum);
      }
      grads.rows(token, source).store(at, sum);
    });
  }
}

void mix_streams_backward(const StreamTerms& terms, In mixed_grad, const StreamTerms& grads) {
  const std::vector<Sources> all = sources_of(terms);
  const std::vector<Sources> all_grads = sources_of(grads);
  const Rows result_grads(mixed_grad);
  const int64_t width = mixed_grad.size(2);
  for_each_item(mixed_grad.size(0), terms.mix.stride(0) * width, [&](int64_t token) {
    for (size_t term = 0; term < all.size(); ++term) {
      token_backward(token, all[term], result_grads, width, all_grads[term]);
    }
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(mix_streams)
LOCKSTEP_EXPORT_KERNEL(mix_streams_backward)
}  // namespace lockstep::ops::cpu
#endif
