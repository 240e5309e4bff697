#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/pooling.cpp"
#include <hwy/foreach_target.h>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// Where one of a window's slots lies.
struct Slot {
  int64_t token = 0;
  int64_t place = 0;    ///< In its window, and so its row of the bias.
  int64_t channel = 0;  ///< The first of its values, and of its biases.
};

/// The softmax of one window, for one vector of channels.
struct Pooled {
  Vector maximum;
  Vector total;
  Vector entry;
};

class Pooler {
 public:
  Pooler(In x, In bias, int64_t width)
      : x_(x), bias_(bias), size_(bias.size(0)), channels_(bias.size(1)), width_(width) {}

  int64_t channels() const { return channels_; }

  template <typename Body>
  HWY_INLINE void for_each_slot(const PoolWindow& window, const Body& body) const {
    const bool overlaps = channels_ > width_ && window.follows_another;
    for (int64_t offset = overlaps ? -size_ : 0; offset < size_; ++offset) {
      const int64_t token = window.first_token + offset;
      body(offset < 0 ? Slot{token, offset + size_, 0} : Slot{token, offset, channels_ - width_});
    }
  }

  HWY_INLINE Vector value(Slot slot, Span at) const {
    return x_(slot.token).from(slot.channel).load(at);
  }
  HWY_INLINE Vector gate(Slot slot, Span at) const {
    return x_(slot.token).from(channels_ + slot.channel).load(at) +
           bias_(slot.place).from(slot.channel).load(at);
  }

  HWY_INLINE Pooled pool(const PoolWindow& window, Span at) const {
    Pooled pooled{splat(-kInfinity), splat(0), splat(0)};
    for_each_slot(window,
                  [&](Slot slot) { pooled.maximum = hn::Max(pooled.maximum, gate(slot, at)); });
    for_each_slot(window, [&](Slot slot) {
      const Vector weight = exponential(gate(slot, at) - pooled.maximum);
      pooled.total += weight;
      pooled.entry = hn::MulAdd(weight, value(slot, at), pooled.entry);
    });
    pooled.entry = pooled.entry / pooled.total;
    return pooled;
  }

 private:
  Rows x_;
  Rows bias_;
  int64_t size_;
  int64_t channels_;
  int64_t width_;
};

void pool_windows(In x, In bias, const PoolWindows& windows, Out entries) {
  const int64_t width = entries.size(1);
  const Pooler pooler(x, bias, width);
  const Rows outputs(entries);
  for_each_item(std::ssize(windows), bias.numel(), [&](int64_t index) {
    const bool is_unused = windows[index].first_token == PoolWindow::kUnused;
    for_each_vector(width, [&](Span at) {
      outputs(index).store(at, is_unused ? splat(0) : pooler.pool(windows[index], at).entry);
    });
  });
}

// Threads take channels, so each sums its own part of the bias's gradient.
void pool_windows_backward(In x, In bias, const PoolWindows& windows, In entries_grad, Out x_grad,
                           Out bias_grad) {
  const int64_t width = entries_grad.size(1);
  const Pooler pooler(x, bias, width);
  const Rows output_grads(entries_grad);
  const Rows input_grads(x_grad);
  const Rows bias_grads(bias_grad);
  for_each_item((width + kLanes - 1) / kLanes, x.size(0) * kLanes, [&](int64_t vector) {
    const Span at{vector * kLanes, std::min(kLanes, width - (vector * kLanes))};
    for (int64_t index = 0; index < std::ssize(windows); ++index) {
      if (windows[index].first_token == PoolWindow::kUnused) continue;
      const Pooled pooled = pooler.pool(windows[index], at);
      const Vector grad = output_grads(index).load(at) / pooled.total;
      pooler.for_each_slot(windows[index], [&](Slot slot) {
        const Vector value_grad = grad * exponential(pooler.gate(slot, at) - pooled.maximum);
        const Vector gate_grad = value_grad * (pooler.value(slot, at) - pooled.entry);
        const Row of_token = input_grads(slot.token).from(slot.channel);
        of_token.store(at, value_grad);
        of_token.from(pooler.channels()).store(at, gate_grad);
        const Row of_place = bias_grads(slot.place).from(slot.channel);
        of_place.store(at, of_place.load(at) + gate_grad);
      });
    }
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(pool_windows)
LOCKSTEP_EXPORT_KERNEL(pool_windows_backward)
}  // namespace lockstep::ops::cpu
#endif
