#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/sinkhorn.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <vector>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// Vectors in memory, with a lane for each of kLanes tokens.
class Cells {
 public:
  explicit Cells(int64_t count) : values_(count * kLanes), count_(count) {}

  HWY_INLINE Vector get(int64_t cell) const { return hn::LoadU(kFloats, &values_[cell * kLanes]); }
  HWY_INLINE void set(int64_t cell, Vector x) { hn::StoreU(x, kFloats, &values_[cell * kLanes]); }

  void read(const float* tensor, Span tokens) {
    for (int64_t index = 0; index < tokens.count * count_; ++index) {
      values_[place(index)] = tensor[(tokens.first * count_) + index];
    }
  }

  void write(float* tensor, Span tokens) const {
    for (int64_t index = 0; index < tokens.count * count_; ++index) {
      tensor[(tokens.first * count_) + index] = values_[place(index)];
    }
  }

 private:
  int64_t place(int64_t index) const { return (index % count_ * kLanes) + (index / count_); }

  std::vector<float> values_;
  int64_t count_;
};

/// The cells of one row or column of an n × n matrix.
struct Line {
  int64_t first = 0;
  int64_t stride = 1;

  int64_t operator[](int64_t index) const { return first + (index * stride); }
};

/// Step 0 is the softmax of each row. Later steps normalise the columns and the rows in turn. All
/// results are kept for the backward pass.
class SinkhornPass {
 public:
  SinkhornPass(int64_t n, const SinkhornSteps& steps)
      : n_(n),
        eps_(static_cast<float>(steps.eps)),
        logits_(n * n),
        results_(2 * steps.iterations, Cells(n * n)),
        reciprocals_(2 * steps.iterations, Cells(n)) {}

  const Cells& forward(const float* logits, Span tokens) {
    logits_.read(logits, tokens);
    for (int64_t row = 0; row < n_; ++row) softmax(line(0, row));
    for (int64_t step = 1; step < std::ssize(results_); ++step) {
      for (int64_t index = 0; index < n_; ++index) normalise(step, index);
    }
    return results_.back();
  }

  /// Turns the gradient of the last forward()'s result into that of its logits.
  void backward(Cells& grads) const {
    for (int64_t step = std::ssize(results_) - 1; step >= 0; --step) {
      const Cells& results = results_[step];
      for (int64_t index = 0; index < n_; ++index) {
        const Line cells = line(step, index);
        Vector mean = splat(0);
        for (int64_t at = 0; at < n_; ++at) {
          mean = hn::MulAdd(grads.get(cells[at]), results.get(cells[at]), mean);
        }
        for (int64_t at = 0; at < n_; ++at) {
          const Vector slope = step == 0 ? results.get(cells[at]) : reciprocals_[step].get(index);
          grads.set(cells[at], (grads.get(cells[at]) - mean) * slope);
        }
      }
    }
  }

 private:
  Line line(int64_t step, int64_t index) const {
    return step % 2 == 0 ? Line{index * n_, 1} : Line{index, n_};
  }

  void softmax(Line cells) {
    Cells& results = results_[0];
    Vector maximum = splat(-kInfinity);
    for (int64_t at = 0; at < n_; ++at) maximum = hn::Max(maximum, logits_.get(cells[at]));
    Vector total = splat(0);
    for (int64_t at = 0; at < n_; ++at) {
      results.set(cells[at], exponential(logits_.get(cells[at]) - maximum));
      total += results.get(cells[at]);
    }
    for (int64_t at = 0; at < n_; ++at) results.set(cells[at], results.get(cells[at]) / total);
  }

  void normalise(int64_t step, int64_t index) {
    const Line cells = line(step, index);
    const Cells& inputs = results_[step - 1];
    const Vector lift = splat(step == 1 ? eps_ : 0);
    Vector total = splat(0);
    for (int64_t at = 0; at < n_; ++at) total += inputs.get(cells[at]) + lift;
    const Vector reciprocal = splat(1) / (total + splat(eps_));
    reciprocals_[step].set(index, reciprocal);
    for (int64_t at = 0; at < n_; ++at) {
      results_[step].set(cells[at], (inputs.get(cells[at]) + lift) * reciprocal);
    }
  }

  int64_t n_;
  float eps_;
  Cells logits_;
  std::vector<Cells> results_;
  std::vector<Cells> reciprocals_;
};

/// Runs the forward pass for each kLanes tokens, then body(pass, its result, tokens).
template <typename Body>
void for_each_pass(In logits, const SinkhornSteps& steps, const Body& body) {
  const int64_t n = logits.size(1);
  const auto* values = logits.const_data_ptr<float>();
  for_each_part(split_work(logits.size(0), n * n * steps.iterations),
                [&](int64_t /*index*/, Span part) {
                  SinkhornPass pass(n, steps);
                  for (int64_t first = part.first; first < part.end(); first += kLanes) {
                    const Span tokens{first, std::min(kLanes, part.end() - first)};
                    body(pass, pass.forward(values, tokens), tokens);
                  }
                });
}

void sinkhorn(In logits, const SinkhornSteps& steps, Out mix) {
  for_each_pass(logits, steps, [&](const SinkhornPass& /*pass*/, const Cells& result, Span tokens) {
    result.write(mix.data_ptr<float>(), tokens);
  });
}

void sinkhorn_backward(In logits, const SinkhornSteps& steps, In mix_grad, Out logits_grad) {
  for_each_pass(logits, steps, [&](const SinkhornPass& pass, const Cells& /*result*/, Span tokens) {
    Cells grads(logits.size(1) * logits.size(2));
    grads.read(mix_grad.const_data_ptr<float>(), tokens);
    pass.backward(grads);
    grads.write(logits_grad.data_ptr<float>(), tokens);
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(sinkhorn)
LOCKSTEP_EXPORT_KERNEL(sinkhorn_backward)
}  // namespace lockstep::ops::cpu
#endif
