#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

constexpr int64_t kNoTarget = -100;

/// One row of a batch. Every vector has `data.seq_length` elements.
struct Row {
  std::vector<int64_t> ids;
  std::vector<int64_t> labels;  ///< Already shifted: what follows ids[i], or kNoTarget.
  std::vector<int32_t> positions;
  std::vector<int32_t> document_starts;  ///< Token i attends from this index up to itself.
  int64_t length = 0;                    ///< Tokens from here on are one document of padding, id 0.
  int64_t samples = 0;                   ///< How many samples were packed into it.
};

/// A row of padding alone, which fills a short evaluation batch.
Row empty_row(int64_t seq_length);

/// One document that fills the row, with a target at every position.
Row full_row(int64_t seq_length);

/// Makes the tokens from `first` up to `end` one document, with positions from 0.
void mark_document(Row& row, int64_t first, int64_t end);

/// Rows by their number in the run. A pure function of the index, and safe to share among threads.
class Rows {
 public:
  virtual ~Rows() = default;

  /// The rows in one pass over the data.
  virtual int64_t size() const = 0;

  /// Training rows accept any index: later passes follow the first.
  virtual Row at(int64_t index) const = 0;
};

}  // namespace lockstep
