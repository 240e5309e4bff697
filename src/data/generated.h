#pragma once

#include <cstdint>

#include "data/dataset.h"

namespace lockstep {

/// Random tokens in place of the recipe's data, as a function of its seed. Rows are as awkward as
/// real ones get: one or several documents, positions without a target, and padding. There are
/// evaluation rows if the recipe has any, and they do not fill their last batch.
Dataset generated_dataset(const Recipe& recipe, int64_t vocabulary);

}  // namespace lockstep
