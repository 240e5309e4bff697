#include "tasks/dflash/blocks.h"

#include <algorithm>
#include <utility>

namespace lockstep::dflash {

std::vector<int64_t> draw_anchors(const Sample& sample, const AnchorRule& rule,
                                  const RandomStream& draws) {
  std::vector<int64_t> anchors;
  int64_t previous_target = -1;
  for (int64_t place = 0; place < std::ssize(sample.ids); ++place) {
    if (!sample.is_target[place]) continue;
    const int64_t anchor = std::exchange(previous_target, place);
    const bool fits = anchor >= 0 && anchor + rule.block_size <= rule.seq_length;
    if (fits && place < anchor + rule.block_size) anchors.push_back(anchor);
  }

  const int64_t candidates = std::ssize(anchors);
  if (candidates <= rule.most) return anchors;
  for (int64_t drawn = 0; drawn < rule.most; ++drawn) {
    std::swap(anchors[drawn], anchors[drawn + (draws.bits(drawn) % (candidates - drawn))]);
  }
  anchors.resize(rule.most);
  std::ranges::sort(anchors);
  return anchors;
}

void Blocks::add(Sample sample, const std::vector<int64_t>& anchors) {
  if (anchors.empty()) return;
  const int64_t first_row = std::ssize(positions_);
  const int64_t length = std::ssize(sample.ids);
  for (int64_t place = 0; place < length; ++place) positions_.push_back(place);
  for (const int64_t anchor : anchors) {
    contexts_.push_back({first_row, first_row + anchor});
    inputs_.push_back(sample.ids[anchor]);
    for (int64_t place = anchor + 1; place < anchor + block_size_; ++place) {
      if (place < length && sample.is_target[place]) {
        scored_.push_back({.row = std::ssize(inputs_),
                           .label = sample.ids[place],
                           .teacher_row = first_row + place - 1});
      }
      inputs_.push_back(mask_token_);
    }
  }
  samples_.push_back(std::move(sample));
}

void Blocks::fill_if_empty() {
  if (contexts_.empty()) add(made_up_sample(1), {0});
}

}  // namespace lockstep::dflash
