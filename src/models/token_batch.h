#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "data/rows.h"
#include "ops/attention.h"
#include "plan/mesh.h"

namespace lockstep {

/// Which of a micro-batch's tokens a tensor has a row for. Each set contains the next.
enum class Tokens : uint8_t {
  all,      ///< The rows laid end to end.
  context,  ///< This context rank's, as the split blocks see them.
  local,    ///< This tensor rank's part of those, as the residual stream has them.
};

/// Refuses a sequence length that does not divide among the context and tensor ranks.
void check_token_split(const Recipe& recipe, Findings& findings);

/// What token `place` of the row predicts two steps ahead, within its document; or kNoTarget.
int64_t label_after_next(const Row& row, int64_t place);

/// One micro-batch as one rank sees it. Every stage reads its own, so none of this travels.
class TokenBatch {
 public:
  /// Gives a number to the token at `place` in the micro-batch's row `row`.
  using Field = std::function<int64_t(int64_t row, int64_t place)>;

  /// `first_row` is the number, in the run, of rows.front().
  TokenBatch(std::vector<Row> rows, int64_t first_row, const Mesh& mesh, int rank,
             ContextMethod method);

  const std::vector<Row>& rows() const { return rows_; }
  int64_t count(Tokens tokens) const { return std::ssize(indices(tokens)); }
  /// Into all.
  const std::vector<int64_t>& indices(Tokens tokens) const;

  // These are int64 [tokens], on the host.
  at::Tensor collect(Tokens tokens, const Field& field) const;
  at::Tensor ids(Tokens tokens) const;
  at::Tensor next_ids(Tokens tokens) const;
  at::Tensor labels(Tokens tokens) const;
  at::Tensor labels_after_next(Tokens tokens) const;
  at::Tensor positions(Tokens tokens) const;
  at::Tensor is_real(Tokens tokens) const;
  /// Counted from the start of the run, so the same under every layout.
  at::Tensor numbers(Tokens tokens) const;

  /// The context ranks' tokens in rank order, as indices into all; and the inverse permutation.
  at::Tensor order_by_rank() const;
  at::Tensor order_by_position() const;

  /// For these queries against all keys.
  std::shared_ptr<const ops::KeyRanges> causal_mask(Tokens queries,
                                                    std::optional<int64_t> window) const;

 private:
  std::vector<Row> rows_;
  int64_t first_row_;
  int64_t length_;
  std::vector<int64_t> all_;
  std::vector<int64_t> by_rank_;
  std::vector<int64_t> context_;
  std::vector<int64_t> local_;
};

}  // namespace lockstep
