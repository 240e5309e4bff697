#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "infer/decoder.h"
#include "models/draft/proposer.h"

namespace lockstep {

/// The proposals of a pass: by default the block size less one. Throws InputError for more.
int64_t proposals_of_a_pass(const Path& draft, int64_t block_size, std::optional<int64_t> wanted);

/// A DFlash draft between the target's embedding and head. Every rank holds it whole.
class DflashDrafter final : public Drafter {
 public:
  DflashDrafter(const Runner& target, const Path& folder, std::optional<int64_t> proposals);

  std::vector<int64_t> capture_layers() const override { return fresh_.capture_layers(); }
  void reset(int64_t slot) override;
  void extend(int64_t slot, const at::Tensor& tapped) override;
  std::vector<TokenIds> propose(const std::vector<Anchor>& anchors) override;

 private:
  const Runner& target_;
  DraftProposer fresh_;  ///< Never extended. Its copies share its weights.
  int64_t proposals_;
  std::map<int64_t, DraftProposer> of_slots_;
};

}  // namespace lockstep
