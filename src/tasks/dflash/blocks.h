#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "ops/token_losses.h"
#include "plan/range.h"
#include "tasks/dflash/samples.h"

namespace lockstep::dflash {

struct AnchorRule {
  int64_t block_size = 0;
  int64_t most = 0;
  int64_t seq_length = 0;
};

/// In ascending order, uniformly and without replacement, from the targets whose block fits in a
/// row and has a further target.
std::vector<int64_t> draw_anchors(const Sample& sample, const AnchorRule& rule,
                                  const RandomStream& draws);

/// A micro-batch's samples laid end to end, and their blocks laid end to end.
class Blocks {
 public:
  Blocks(int64_t block_size, int64_t mask_token)
      : block_size_(block_size), mask_token_(mask_token) {}

  /// A sample without anchors is left out, so that nobody computes its states.
  void add(Sample sample, const std::vector<int64_t>& anchors);

  /// If there is no block, adds one without targets: every rank takes part in every reduction.
  void fill_if_empty();

  const std::vector<Sample>& samples() const { return samples_; }
  /// Of the samples' tokens.
  const std::vector<int64_t>& positions() const { return positions_; }
  /// For each block, the samples' rows before its anchor.
  const std::vector<Range>& contexts() const { return contexts_; }
  /// For each slot: the anchor, or the mask token.
  const std::vector<int64_t>& inputs() const { return inputs_; }
  /// The slots with a target. Slot k has the token at anchor + k, which the target predicts one row
  /// earlier.
  const std::vector<ops::ScoredRow>& scored() const { return scored_; }

 private:
  int64_t block_size_;
  int64_t mask_token_;
  std::vector<Sample> samples_;
  std::vector<int64_t> positions_;
  std::vector<Range> contexts_;
  std::vector<int64_t> inputs_;
  std::vector<ops::ScoredRow> scored_;
};

}  // namespace lockstep::dflash
