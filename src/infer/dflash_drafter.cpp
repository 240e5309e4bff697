#include "infer/dflash_drafter.h"

#include <ATen/ATen.h>

#include "base/error.h"

namespace lockstep {

int64_t proposals_of_a_pass(const Path& draft, int64_t block_size, std::optional<int64_t> wanted) {
  const int64_t proposals = wanted.value_or(block_size - 1);
  if (proposals >= 1 && proposals < block_size) return proposals;
  throw InputError("--draft-tokens is {}, but {} has blocks of {}; use 1 to {}", proposals,
                   draft.string(), block_size, block_size - 1);
}

DflashDrafter::DflashDrafter(const Runner& target, const Path& folder,
                             std::optional<int64_t> proposals)
    : target_(target),
      fresh_(folder, target.model().config(), target.groups().device(),
             dtype_of(target.model().plan.precision)),
      proposals_(proposals_of_a_pass(folder, fresh_.block_size(), proposals)) {}

void DflashDrafter::reset(int64_t slot) {
  of_slots_.try_emplace(slot, fresh_).first->second.reset();
}

void DflashDrafter::extend(int64_t slot, const at::Tensor& tapped) {
  of_slots_.at(slot).extend(tapped);
}

std::vector<TokenIds> DflashDrafter::propose(const std::vector<Anchor>& anchors) {
  std::vector<at::Tensor> states;
  for (const auto& [slot, token] : anchors) {
    TokenIds block(1 + proposals_, fresh_.mask_token());
    block.front() = token;
    states.push_back(of_slots_.at(slot).propose(target_.embed(block)).slice(0, 1));
  }
  const TokenIds tokens = target_.best_tokens(at::cat(states));
  std::vector<TokenIds> proposals;
  for (auto first = tokens.begin(); first != tokens.end(); first += proposals_) {
    proposals.emplace_back(first, first + proposals_);
  }
  return proposals;
}

}  // namespace lockstep
