#include "ops/token_losses.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/multiply.h"
#include "ops/shape_only.h"
#include "ops/token_loss_kernels.h"
#include "ops/upload.h"

namespace lockstep::ops {
namespace {

/// The most logits of one chunk: enough rows for an efficient product, at a bounded cost.
constexpr int64_t kScoredBytes = int64_t{192} << 20;

class ChunkScorer {
 public:
  ChunkScorer(const at::Tensor& hidden, const at::Tensor& head, const TokenLossOptions& options,
              Backend backend)
      : hidden_(hidden),
        // On a CPU the head is widened, which spares the logits' gradient a copy in bf16.
        head_(is_for_cpu(hidden) ? head.to(at::kFloat) : head),
        options_(options),
        backend_(backend),
        scores_(empty_fp32({hidden.size(0), kScoreColumns}, hidden).zero_()) {
    if (options.gradients == Gradients::made)
      hidden_grad_ = empty_fp32(hidden.sizes(), hidden).zero_();
  }

  void add(std::span<const ScoredRow> chunk) const {
    const at::Tensor rows = on_device(chunk, &ScoredRow::row);
    LossTargets targets{.labels = on_device(chunk, &ScoredRow::label)};
    if (options_.teacher.defined()) add_distributions(chunk, targets);

    const at::Tensor logits = logits_of(hidden_, rows);
    const at::Tensor scores = empty_fp32({std::ssize(chunk), kScoreColumns}, hidden_);
    pick(backend_, hidden_, cpu::score_tokens, reference::score_tokens)(targets, logits, scores);
    scatter(scores, rows, scores_);
    if (!hidden_grad_.defined()) return;
    const at::Tensor gradient = empty_fp32({std::ssize(chunk), hidden_.size(1)}, hidden_);
    multiply({logits.to(head_.scalar_type()), head_}, gradient);
    scatter(gradient, rows, hidden_grad_);
  }

  TokenLosses result() const {
    return {scores_.select(1, kLossColumn), scores_.select(1, kProbabilityColumn),
            scores_.select(1, kHitColumn), hidden_grad_};
  }

 private:
  at::Tensor on_device(const std::vector<int64_t>& numbers) const {
    return upload(at::tensor(numbers, at::kLong), hidden_.device());
  }

  at::Tensor on_device(std::span<const ScoredRow> chunk, int64_t ScoredRow::* field) const {
    std::vector<int64_t> numbers;
    for (const ScoredRow& scored : chunk) numbers.push_back(scored.*field);
    return on_device(numbers);
  }

  static void scatter(const at::Tensor& values, const at::Tensor& rows, const at::Tensor& into) {
    if (!into.is_meta()) into.index_copy_(0, rows, values);
  }

  at::Tensor logits_of(const at::Tensor& states, const at::Tensor& rows) const {
    at::Tensor gathered = at::empty({rows.size(0), states.size(1)}, states.options());
    if (!states.is_meta()) at::index_select_out(gathered, states, 0, rows);
    const at::Tensor logits = empty_fp32({rows.size(0), head_.size(0)}, states);
    multiply({gathered.to(head_.scalar_type()), head_.t()}, logits);
    return logits;
  }

  /// The chunk is in the order of its teacher's rows.
  void add_distributions(std::span<const ScoredRow> chunk, LossTargets& targets) const {
    std::vector<int64_t> distinct;
    std::vector<int64_t> of_token;
    for (const ScoredRow& scored : chunk) {
      if (distinct.empty() || distinct.back() != scored.teacher_row)
        distinct.push_back(scored.teacher_row);
      of_token.push_back(std::ssize(distinct) - 1);
    }
    targets.distribution_of_token = on_device(of_token);
    targets.distributions = logits_of(options_.teacher, on_device(distinct));
    pick(backend_, hidden_, cpu::softmax_rows, reference::softmax_rows)(targets.distributions);
  }

  const at::Tensor& hidden_;
  at::Tensor head_;
  const TokenLossOptions& options_;
  Backend backend_;
  at::Tensor scores_;
  at::Tensor hidden_grad_;
};

void check_scored(const at::Tensor& hidden, const at::Tensor& head,
                  const std::vector<ScoredRow>& scored, const at::Tensor& teacher) {
  const Arguments check("token_losses", hidden);
  check.activation("hidden", hidden, {kAny, kAny});
  check.tensor("head", head, hidden.scalar_type(), {kAny, hidden.size(1)});
  if (teacher.defined()) check.activation("teacher", teacher, {kAny, hidden.size(1)});
  const auto require_below = [](const char* what, int64_t index, int64_t end) {
    if (index < 0 || index >= end)
      throw Error("token_losses: {} {} is not in [0, {})", what, index, end);
  };
  for (const ScoredRow& one : scored) {
    require_below("row", one.row, hidden.size(0));
    require_below("label", one.label, head.size(0));
    if (teacher.defined()) require_below("teacher's row", one.teacher_row, teacher.size(0));
  }
}

}  // namespace

TokenLosses token_losses(const at::Tensor& hidden, const at::Tensor& head,
                         std::vector<ScoredRow> scored, const TokenLossOptions& options,
                         Backend backend) {
  check_scored(hidden, head, scored, options.teacher);
  const c10::NoGradGuard no_grad;
  std::ranges::stable_sort(scored, {}, &ScoredRow::teacher_row);
  const int64_t count = std::ssize(scored);
  const int64_t most = std::max<int64_t>(1, kScoredBytes / (head.size(0) * 4));
  const int64_t chunks = std::max({int64_t{1}, options.least_chunks, (count + most - 1) / most});
  const int64_t size = (count + chunks - 1) / chunks;

  const ChunkScorer scorer(hidden, head, options, backend);
  for (int64_t first = 0; first < count; first += size) {
    scorer.add(std::span(scored).subspan(first, std::min(size, count - first)));
  }
  return scorer.result();
}

}  // namespace lockstep::ops
