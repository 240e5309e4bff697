#include "ops/head_loss.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/kernels.h"
#include "ops/multiply.h"
#include "ops/shape_only.h"
#include "ops/upload.h"

namespace lockstep::ops {
namespace {

/// The most logits of one chunk: enough rows for an efficient product, at a bounded cost.
constexpr int64_t kChunkBytes = int64_t{96} << 20;

/// The tokens that have a label.
struct Targets {
  at::Tensor positions;  ///< int64 [targets]
  at::Tensor columns;    ///< int64 [targets]: the label, counted from this rank's first row
};

Targets find_targets(const at::Tensor& labels, const HeadLossOptions& options, c10::Device device) {
  // Shape-only labels stand for the most work: a target at every position.
  if (labels.is_meta()) return {labels, labels};
  const auto values = labels.accessor<int64_t, 1>();
  std::vector<int64_t> positions;
  std::vector<int64_t> columns;
  for (int64_t position = 0; position < values.size(0); ++position) {
    if (values[position] >= options.vocabulary) {
      throw Error("head_loss: position {} has the label {}, but the vocabulary has {} tokens",
                  position, values[position], options.vocabulary);
    }
    if (values[position] < 0) continue;
    positions.push_back(position);
    columns.push_back(values[position] - options.first_row);
  }
  return {upload(at::tensor(positions, at::kLong), device),
          upload(at::tensor(columns, at::kLong), device)};
}

int64_t chunk_size(int64_t targets, const HeadLossOptions& options) {
  const int64_t most = std::max<int64_t>(1, kChunkBytes / (options.vocabulary * 4));
  const int64_t chunks = std::max({int64_t{1}, options.least_chunks, (targets + most - 1) / most});
  return (targets + chunks - 1) / chunks;
}

void check_arguments(const at::Tensor& hidden, const Weight& head, const at::Tensor& labels,
                     const HeadLossOptions& options) {
  const Arguments check("head_loss", hidden);
  check.activation("hidden", hidden, {kAny, kAny});
  check.weight("head", head, hidden.scalar_type(), {kAny, hidden.size(1)});
  const Arguments on_host("head_loss", hidden.is_meta() ? labels : at::Tensor());
  on_host.tensor("labels", labels, at::kLong, {hidden.size(0)});
  const int64_t end = options.first_row + head.value.size(0);
  if (options.vocabulary < 1 || options.first_row < 0 || end > options.vocabulary) {
    throw Error("head_loss: rows [{}, {}) do not lie in a vocabulary of {}", options.first_row, end,
                options.vocabulary);
  }
  if (head.value.size(0) < options.vocabulary && !options.merge_log_sum_exp) {
    throw Error("head_loss: a head with {} of the {} rows needs merge_log_sum_exp",
                head.value.size(0), options.vocabulary);
  }
}

/// Adds the chunk's loss, and its gradients, to `result` and to `head.grad`.
void add_chunk(const at::Tensor& hidden, const Weight& head, const Targets& chunk,
               const HeadLossOptions& options, Backend backend, const HeadLoss& result) {
  const int64_t count = chunk.positions.size(0);
  at::Tensor gathered = at::empty({count, hidden.size(1)}, hidden.options());
  if (!hidden.is_meta()) at::index_select_out(gathered, hidden, 0, chunk.positions);
  const at::Tensor rows = gathered.to(head.value.scalar_type());
  const at::Tensor logits = empty_fp32({count, head.value.size(0)}, hidden);
  multiply({rows, head.value.t()}, logits);

  at::Tensor log_sum_exp = empty_fp32({count}, hidden);
  pick(backend, hidden, cpu::log_sum_exp, reference::log_sum_exp)(logits, log_sum_exp);
  if (options.merge_log_sum_exp) {
    log_sum_exp = options.merge_log_sum_exp(log_sum_exp).contiguous();
    Arguments("head_loss", hidden)
        .tensor("the merged log-sum-exp", log_sum_exp, at::kFloat, {count});
  }
  const at::Tensor losses = empty_fp32({count}, hidden);
  const auto kernel = pick(backend, hidden, cpu::cross_entropy, reference::cross_entropy);
  kernel(log_sum_exp, chunk.columns, options.gradient_scale, logits, losses);
  result.sum.add_(losses.sum(at::kDouble));
  if (!options.gradient_scale) return;

  const at::Tensor logits_grad = logits.to(head.value.scalar_type());
  if (head.grad.defined()) add_product(logits_grad.t(), rows, head.grad);
  multiply({logits_grad, head.value}, rows);
  if (!hidden.is_meta()) {
    result.hidden_grad.index_copy_(0, chunk.positions, rows.to(hidden.scalar_type()));
  }
}

}  // namespace

HeadLoss head_loss(const at::Tensor& hidden, const Weight& head, const at::Tensor& labels,
                   const HeadLossOptions& options, Backend backend) {
  check_arguments(hidden, head, labels, options);
  const c10::NoGradGuard no_grad;
  const Targets targets = find_targets(labels, options, hidden.device());
  HeadLoss result{.sum = at::zeros({}, hidden.options().dtype(at::kDouble))};
  if (options.gradient_scale) result.hidden_grad = at::zeros(hidden.sizes(), hidden.options());

  // On a CPU the head is widened, which spares the logits' gradient a copy in bf16.
  const Weight operand{is_for_cpu(hidden) ? head.value.to(at::kFloat) : head.value, head.grad};
  const int64_t count = targets.positions.size(0);
  const int64_t size = chunk_size(count, options);
  for (int64_t first = 0; first < count; first += size) {
    const Targets chunk{targets.positions.slice(0, first, first + size),
                        targets.columns.slice(0, first, first + size)};
    add_chunk(hidden, operand, chunk, options, backend, result);
  }
  return result;
}

}  // namespace lockstep::ops
