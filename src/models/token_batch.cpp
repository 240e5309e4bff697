#include "models/token_batch.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "plan/degrees.h"
#include "plan/range.h"

namespace lockstep {
namespace {

int64_t pieces_of_a_row(int64_t context_ranks, ContextMethod method) {
  const bool is_balanced = context_ranks > 1 && method == ContextMethod::colossal;
  return is_balanced ? 2 * context_ranks : context_ranks;
}

/// Late queries see more keys, so the balanced split gives each rank an early and a late piece.
std::vector<Range> pieces_of_rank(int64_t length, int ranks, int rank, ContextMethod method) {
  const int64_t pieces = pieces_of_a_row(ranks, method);
  std::vector<Range> taken{even_part(length, pieces, rank)};
  if (pieces > ranks) taken.push_back(even_part(length, pieces, pieces - 1 - rank));
  return taken;
}

std::vector<int64_t> tokens_by_rank(int64_t rows, int64_t length, int ranks, ContextMethod method) {
  std::vector<int64_t> tokens;
  for (int rank = 0; rank < ranks; ++rank) {
    for (int64_t row = 0; row < rows; ++row) {
      for (const Range& piece : pieces_of_rank(length, ranks, rank, method)) {
        for (int64_t place = piece.begin; place < piece.end; ++place) {
          tokens.push_back((row * length) + place);
        }
      }
    }
  }
  return tokens;
}

std::vector<int64_t> part_along(const std::vector<int64_t>& tokens, const Mesh& mesh, Axis axis,
                                int rank) {
  const Range part = even_part(std::ssize(tokens), mesh.size(axis), mesh.index(axis, rank));
  return {tokens.begin() + part.begin, tokens.begin() + part.end};
}

bool continues_document(const Row& row, int64_t place) {
  return place + 1 < row.length && row.document_starts[place + 1] <= place;
}

}  // namespace

void check_token_split(const Recipe& recipe, Findings& findings) {
  const ParallelSettings& parallel = recipe.parallel;
  const int64_t sequence_ranks = parallel.context * parallel.tensor;
  const int64_t multiple =
      std::lcm(pieces_of_a_row(parallel.context, parallel.context_method),
               sequence_ranks / std::gcd(sequence_ranks, recipe.train.micro_batch));
  const int64_t length = recipe.data.seq_length;
  if (length % multiple == 0) return;
  findings.error(
      "layout-indivisible", recipe.origin("data.seq_length"),
      fmt::format("cannot spread rows of {} tokens over context {} × tensor {}; use a "
                  "multiple of {}, such as {}",
                  length, parallel.context, parallel.tensor, multiple, round_up(length, multiple)));
}

int64_t label_after_next(const Row& row, int64_t place) {
  return continues_document(row, place) ? row.labels[place + 1] : kNoTarget;
}

TokenBatch::TokenBatch(std::vector<Row> rows, int64_t first_row, const Mesh& mesh, int rank,
                       ContextMethod method)
    : rows_(std::move(rows)),
      first_row_(first_row),
      length_(std::ssize(rows_.front().ids)),
      all_(rows_.size() * length_),
      by_rank_(tokens_by_rank(std::ssize(rows_), length_, mesh.size(Axis::context), method)),
      context_(part_along(by_rank_, mesh, Axis::context, rank)),
      local_(part_along(context_, mesh, Axis::tensor, rank)) {
  std::iota(all_.begin(), all_.end(), 0);
}

const std::vector<int64_t>& TokenBatch::indices(Tokens tokens) const {
  if (tokens == Tokens::all) return all_;
  return tokens == Tokens::context ? context_ : local_;
}

at::Tensor TokenBatch::collect(Tokens tokens, const Field& field) const {
  const at::Tensor values = at::empty({count(tokens)}, at::kLong);
  std::ranges::transform(indices(tokens), values.data_ptr<int64_t>(),
                         [&](int64_t token) { return field(token / length_, token % length_); });
  return values;
}

at::Tensor TokenBatch::ids(Tokens tokens) const {
  return collect(tokens, [&](int64_t row, int64_t place) { return rows_[row].ids[place]; });
}

at::Tensor TokenBatch::next_ids(Tokens tokens) const {
  return collect(tokens, [&](int64_t row, int64_t place) {
    return continues_document(rows_[row], place) ? rows_[row].ids[place + 1] : 0;
  });
}

at::Tensor TokenBatch::labels(Tokens tokens) const {
  return collect(tokens, [&](int64_t row, int64_t place) { return rows_[row].labels[place]; });
}

at::Tensor TokenBatch::labels_after_next(Tokens tokens) const {
  return collect(tokens,
                 [&](int64_t row, int64_t place) { return label_after_next(rows_[row], place); });
}

at::Tensor TokenBatch::positions(Tokens tokens) const {
  return collect(tokens, [&](int64_t row, int64_t place) { return rows_[row].positions[place]; });
}

at::Tensor TokenBatch::is_real(Tokens tokens) const {
  return collect(tokens,
                 [&](int64_t row, int64_t place) { return place < rows_[row].length ? 1 : 0; });
}

at::Tensor TokenBatch::numbers(Tokens tokens) const {
  return collect(
      tokens, [&](int64_t row, int64_t place) { return ((first_row_ + row) * length_) + place; });
}

at::Tensor TokenBatch::order_by_rank() const { return at::tensor(by_rank_); }

at::Tensor TokenBatch::order_by_position() const {
  std::vector<int64_t> inverse(by_rank_.size());
  for (const int64_t index : all_) inverse[by_rank_[index]] = index;
  return at::tensor(inverse);
}

std::shared_ptr<const ops::KeyRanges> TokenBatch::causal_mask(Tokens queries,
                                                              std::optional<int64_t> window) const {
  auto mask = std::make_shared<ops::KeyRanges>();
  for (const int64_t token : indices(queries)) {
    const Row& row = rows_[token / length_];
    const int64_t place = token % length_;
    const int64_t in_document = place < row.length ? place + 1 - row.document_starts[place] : 0;
    const int64_t seen = std::min(in_document, window.value_or(length_));
    mask->begin.push_back(static_cast<int32_t>(token + 1 - seen));
    mask->end.push_back(static_cast<int32_t>(token + 1));
  }
  return mask;
}

}  // namespace lockstep
