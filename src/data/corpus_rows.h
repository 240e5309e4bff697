#pragma once

#include <cstdint>

#include "data/corpus_order.h"
#include "data/order.h"
#include "recipe/recipe.h"

namespace lockstep::data {

/// How a window becomes a row.
struct WindowFormat {
  int64_t seq_length = 0;
  int64_t vocabulary = 0;  ///< A row with an id outside it throws InputError.
  MegatronSettings megatron;
};

/// The windows in this order, pass after pass.
SharedRows window_rows(Stretch stretch, WindowFormat format, WindowOrder order);

/// One Megatron epoch after another. The first has this seed, and the others seeds drawn from it.
SharedRows epoch_rows(Stretch stretch, WindowFormat format, uint32_t seed);

/// Throws InputError if the first `tokens` tokens have an id outside the vocabulary.
void check_first_ids(const Stretch& stretch, const WindowFormat& format, int64_t tokens);

}  // namespace lockstep::data
