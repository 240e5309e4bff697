#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "formats/indexed_tokens.h"

// How a Megatron corpus becomes windows of seq_length + 1 tokens, each of which starts on the last
// token of the one before.

namespace lockstep::data {

/// Consecutive sequences of a corpus, numbered from 0. The first and the last may be shortened.
class Stretch {
 public:
  Stretch(std::shared_ptr<const IndexedTokens> corpus, int64_t first, int64_t end);

  const IndexedTokens& corpus() const { return *corpus_; }
  int64_t sequences() const { return end_ - first_; }
  int64_t tokens() const { return tokens_; }

  /// The sequence's number in the corpus.
  int64_t number(int64_t sequence) const { return first_ + sequence; }
  int64_t length(int64_t sequence) const;
  /// Where it starts in the .bin file.
  int64_t position(int64_t sequence) const;

  /// The same without its first `count` tokens, which must leave some.
  Stretch without_first(int64_t count) const;
  /// The first `count` tokens, or all.
  Stretch first(int64_t count) const;

 private:
  std::shared_ptr<const IndexedTokens> corpus_;
  int64_t first_;
  int64_t end_;
  int64_t cut_front_ = 0;
  int64_t cut_back_ = 0;
  int64_t tokens_ = 0;
};

/// The start of a window.
struct Cursor {
  int64_t slot = 0;    ///< An index into WindowOrder::sequences.
  int64_t offset = 0;  ///< Tokens into that sequence.
};

struct WindowOrder {
  std::vector<uint32_t> sequences;  ///< In the order in which they are joined.
  std::vector<Cursor> windows;      ///< In the order in which they are read.
};

/// How many full windows so many tokens make.
int64_t full_windows(int64_t tokens, int64_t seq_length);

/// The first `windows` windows of the sequences in file order. The last may be short.
WindowOrder file_order(const Stretch& stretch, int64_t seq_length, int64_t windows);

/// The order of Megatron's GPTDataset when it is asked for `samples` samples, or for one epoch.
WindowOrder megatron_order(const Stretch& stretch, int64_t seq_length,
                           std::optional<int64_t> samples, uint32_t seed);

}  // namespace lockstep::data
