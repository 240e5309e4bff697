#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "base/files.h"
#include "models/draft/model.h"
#include "models/draft/stored.h"

namespace lockstep {

/// A trained draft, whole on one device, that follows one sequence.
class DraftProposer {
 public:
  /// Throws as locate_draft() does.
  DraftProposer(const Path& folder, const ModelConfig& target, at::Device device,
                at::ScalarType dtype);

  /// Of the taps, each counting the layers applied; and last the target's depth, which it does not
  /// read.
  std::vector<int64_t> capture_layers() const;
  int64_t block_size() const { return model_.config().block_size; }
  int64_t mask_token() const { return model_.config().mask_token; }

  /// Appends the target's states [tokens, taps × width] of the next tokens that it has accepted.
  void extend(const at::Tensor& tapped);
  /// The embeddings [slots, width] of the anchor, which follows the context, and of the mask tokens
  /// → the input of the target's head. Row k proposes the token k after the anchor. A block may be
  /// shorter than block_size().
  at::Tensor propose(const at::Tensor& block) const;
  /// Forgets the context.
  void reset() { length_ = 0; }

 private:
  DraftProposer(const StoredDraft& stored, at::Device device, at::ScalarType dtype);
  WeightLookup lookup() const;

  Declarations declarations_;
  DraftModel model_;
  at::TensorOptions options_;
  std::vector<ops::Weight> weights_;
  std::vector<KeysAndValues> contexts_;  ///< By layer, with room to grow.
  int64_t length_ = 0;
};

}  // namespace lockstep
