#include <ATen/ATen.h>

#include <limits>
#include <vector>

#include "ops/kernels.h"
#include "ops/upload.h"

namespace lockstep::ops::reference {
namespace {

/// Every window's slots side by side: those of the window before, if they overlap, then its own.
class PoolSlots {
 public:
  PoolSlots(In x, In bias, const PoolWindows& windows, int64_t width)
      : width_(width), size_(bias.size(0)), series_(bias.size(1) / width) {
    std::vector<int64_t> firsts;
    std::vector<int64_t> follows;
    for (const PoolWindow& window : windows) {
      firsts.push_back(window.first_token);
      follows.push_back(window.follows_another ? 1 : 0);
    }
    const at::Tensor first = upload(at::tensor(firsts), x.device()).unsqueeze(1);
    const at::Tensor slot = at::arange(series_ * size_, first.options());
    const at::Tensor offset = slot - ((series_ - 1) * size_);
    const at::Tensor token = (first + offset).clamp(0, x.size(0) - 1);
    value_rows_ = ((token * 2 * series_) + slot.floor_divide(size_)).flatten();
    is_unused = first == PoolWindow::kUnused;

    const at::Tensor rows = x.view({-1, width}).to(at::kFloat);
    values = by_window(rows.index_select(0, value_rows_));
    const at::Tensor gates = by_window(rows.index_select(0, value_rows_ + series_)) + by_slot(bias);
    const at::Tensor is_absent =
        (offset < 0) & (upload(at::tensor(follows), x.device()).unsqueeze(1) == 0);
    shares = gates.masked_fill(is_absent.unsqueeze(2), -std::numeric_limits<float>::infinity())
                 .softmax(1);
  }

  /// Adds the slots' gradients to those of x and the bias.
  void scatter(In value_grads, In gate_grads, Out x_grad, Out bias_grad) const {
    const at::Tensor rows = at::zeros({x_grad.numel() / width_, width_}, value_grads.options());
    rows.index_add_(0, value_rows_, value_grads.flatten(0, 1));
    rows.index_add_(0, value_rows_ + series_, gate_grads.flatten(0, 1));
    x_grad.copy_(rows.view_as(x_grad));
    bias_grad.add_(gate_grads.sum(0).view({series_, size_, width_}).transpose(0, 1).flatten(1));
  }

  at::Tensor values;     ///< [windows, slots, width]
  at::Tensor shares;     ///< Likewise.
  at::Tensor is_unused;  ///< [windows, 1]

 private:
  at::Tensor by_window(In rows) const { return rows.view({-1, series_ * size_, width_}); }
  at::Tensor by_slot(In bias) const {
    return bias.view({size_, series_, width_}).transpose(0, 1).flatten(0, 1);
  }

  int64_t width_;
  int64_t size_;
  int64_t series_;         ///< 2 if the windows overlap, else 1.
  at::Tensor value_rows_;  ///< In x, seen as rows of `width`.
};

}  // namespace

void pool_windows(In x, In bias, const PoolWindows& windows, Out entries) {
  const PoolSlots slots(x, bias, windows, entries.size(1));
  entries.copy_((slots.shares * slots.values).sum(1).masked_fill_(slots.is_unused, 0));
}

void pool_windows_backward(In x, In bias, const PoolWindows& windows, In entries_grad, Out x_grad,
                           Out bias_grad) {
  const PoolSlots slots(x, bias, windows, entries_grad.size(1));
  const at::Tensor entries = (slots.shares * slots.values).sum(1, /*keepdim=*/true);
  const at::Tensor value_grads =
      slots.shares * entries_grad.masked_fill(slots.is_unused, 0).unsqueeze(1);
  slots.scatter(value_grads, value_grads * (slots.values - entries), x_grad, bias_grad);
}

}  // namespace lockstep::ops::reference
