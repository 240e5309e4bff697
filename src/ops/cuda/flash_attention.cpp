#include <ATen/ATen.h>

#include <algorithm>

#include "ops/autograd.h"
#include "ops/cuda/fused.h"
#include "ops/upload.h"
#include "plan/degrees.h"

namespace lockstep::ops::cuda {
namespace {

/// The kernel has one width for keys and values, a multiple of 8. Zeros make up the rest.
int64_t flash_width(In q, In v) { return round_up(std::max(q.size(2), v.size(2)), 8); }

at::Tensor at_width(In x, int64_t width) {
  if (x.size(2) >= width) return x.detach().narrow(2, 0, width).contiguous();
  return at::constant_pad_nd(x.detach(), {0, width - x.size(2)}).contiguous();
}

/// Otherwise the backward kernel adds in a changing order, and no run could be repeated.
class InFixedOrder {
 public:
  InFixedOrder() {
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  }
  InFixedOrder(const InFixedOrder&) = delete;
  InFixedOrder& operator=(const InFixedOrder&) = delete;
  ~InFixedOrder() {
    at::globalContext().setDeterministicAlgorithms(was_set_, only_warned_);
    at::globalContext().setDeterministicFillUninitializedMemory(filled_);
  }

 private:
  bool was_set_ = at::globalContext().deterministicAlgorithms();
  bool only_warned_ = at::globalContext().deterministicAlgorithmsWarnOnly();
  bool filled_ = at::globalContext().deterministicFillUninitializedMemory();
};

/// One forward pass, and what its backward pass needs.
class FlashPass {
 public:
  FlashPass(In q, In k, In v, const Documents& documents, double scale)
      : key_width_(q.size(2)),
        value_width_(v.size(2)),
        longest_(documents.longest),
        is_causal_(documents.is_causal),
        scale_(scale),
        bounds_(upload(at::tensor(documents.bounds, at::kInt), q.device())) {
    if (documents.window) {
      keys_before_ = *documents.window - 1;
      keys_after_ = 0;
    }
    if (!documents.padding.empty()) {
      padding_ = upload(at::tensor(documents.padding, at::kLong), q.device());
    }
    const int64_t width = flash_width(q, v);
    rows_ = {at_width(q, width), at_width(k, width), at_width(v, width)};
    std::tie(rows_.output, log_sum_exp_, random_state_, unused_, std::ignore) =
        at::_flash_attention_forward(rows_.q, rows_.k, rows_.v, bounds_, bounds_, longest_,
                                     longest_, /*dropout_p=*/0, is_causal_,
                                     /*return_debug_mask=*/false, scale_, keys_before_,
                                     keys_after_);
    if (padding_.defined()) rows_.output.index_fill_(0, padding_, 0);
  }

  at::Tensor output() const { return at_width(rows_.output, value_width_).detach(); }

  Tensors input_grads(In output_grad) const {
    at::Tensor grad = at_width(output_grad, rows_.output.size(2));
    if (padding_.defined()) grad = grad.index_fill(0, padding_, 0);
    const InFixedOrder in_fixed_order;
    const auto [of_q, of_k, of_v] = at::_flash_attention_backward(
        grad, rows_.q, rows_.k, rows_.v, rows_.output, log_sum_exp_, bounds_, bounds_, longest_,
        longest_, /*dropout_p=*/0, is_causal_, random_state_, unused_, scale_, keys_before_,
        keys_after_);
    return {at_width(of_q, key_width_), at_width(of_k, key_width_), at_width(of_v, value_width_)};
  }

 private:
  int64_t key_width_;
  int64_t value_width_;
  int64_t longest_;
  bool is_causal_;
  double scale_;
  std::optional<int64_t> keys_before_;
  std::optional<int64_t> keys_after_;
  at::Tensor bounds_;
  at::Tensor padding_;
  AttentionRows rows_;  ///< All [tokens, heads, flash width].
  at::Tensor log_sum_exp_;
  at::Tensor random_state_;
  at::Tensor unused_;
};

}  // namespace

std::optional<Documents> flash_mask(const AttentionRows& rows, const AttentionOptions& options,
                                    int gpu_generation) {
  constexpr int64_t kWidest = 192;             // Beyond it, some GPUs lack the backward kernel.
  constexpr int64_t kLongestGridAxis = 65535;  // Documents and heads have one each.
  // The kernel's dropout draws depend on the layout.
  if (gpu_generation < 8 || rows.q.dtype() != at::kBFloat16 || options.dropout.rate != 0 ||
      rows.q.numel() == 0 || flash_width(rows.q, rows.v) > kWidest) {
    return std::nullopt;
  }
  std::optional<Documents> documents = as_documents(*options.mask, rows.k.size(0));
  // With single queries the operator takes a path for decoding, whose results are laid out
  // otherwise.
  if (!documents || documents->longest < 2 ||
      std::max(documents->count(), rows.q.size(1)) > kLongestGridAxis) {
    return std::nullopt;
  }
  return documents;
}

at::Tensor flash_attention(In q, In k, In v, const Documents& documents, double scale) {
  const FlashPass pass(q, k, v, documents, scale);
  return differentiable(
      {q, k, v}, [&] { return Tensors{pass.output()}; },
      [pass](const Tensors& grads) { return pass.input_grads(grads[0]); })[0];
}

}  // namespace lockstep::ops::cuda
