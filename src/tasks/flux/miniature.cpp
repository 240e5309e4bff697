#include "tasks/flux/miniature.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "models/flux/pass.h"
#include "tasks/renumbering.h"

namespace lockstep::flux {
namespace {

/// The first and last block of each kind, and further ones until every chunk has one.
std::set<int64_t> blocks_to_keep(const Config& model, int64_t chunks) {
  const int64_t blocks = model.double_blocks + model.single_blocks;
  std::set<int64_t> kept{0, model.double_blocks - 1, model.double_blocks, blocks - 1};
  std::erase_if(kept, [&](int64_t block) { return block < 0 || block >= blocks; });
  for (int64_t block = 0; block < blocks && std::ssize(kept) < chunks; ++block) kept.insert(block);
  return kept;
}

void drop_repeated_blocks(Config& model, Recipe& small, Replacements& replacements) {
  const std::set<int64_t> kept =
      blocks_to_keep(model, small.parallel.pipeline * small.parallel.chunks);
  const int64_t doubles = std::distance(kept.begin(), kept.lower_bound(model.double_blocks));
  replacements.set("double blocks", model.double_blocks, doubles);
  replacements.set("single blocks", model.single_blocks, std::ssize(kept) - doubles);
  renumber_recompute_lists(small.train, kept);
}

void shorten_samples(Recipe& small, int64_t true_tensor, Replacements& replacements) {
  const Sequence sequence(small.flux);
  const auto shortened = [&](int64_t tokens) {
    return (2 * small.parallel.tensor) + (tokens % true_tensor != 0 ? 1 : 0);
  };
  replacements.set("flux.text_tokens", small.flux.text_tokens, shortened(sequence.text));
  // One more row than there are ranks keeps the remainder that the columns leave.
  replacements.set(
      "flux.latent_size", small.flux.latent_size,
      {kPatchSide * (small.parallel.tensor + 1), kPatchSide * shortened(sequence.image())});
}

}  // namespace

Config shrink_model(Config model, int64_t true_tensor, Recipe& small, Scale scale,
                    Replacements& replacements) {
  if (scale == Scale::small) drop_repeated_blocks(model, small, replacements);
  shorten_samples(small, true_tensor, replacements);
  replacements.set("heads", model.heads, std::max<int64_t>(2, small.parallel.tensor));
  replacements.set("head width", model.head_width, 10);
  model.rope_widths = {2, 4, 4};
  replacements.set("latent channels in a token", model.patch_width, 8);
  replacements.set("text width", model.text_width, 12);
  replacements.set("pooled width", model.pooled_width, 6);
  replacements.add({"fresh weights", "partly zeros", "all random"});
  small.mlperf = {};
  return model;
}

}  // namespace lockstep::flux
