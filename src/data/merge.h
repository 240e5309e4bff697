#pragma once

#include <span>

#include "data/preparation.h"

namespace lockstep::data {

/// Tokenises the inputs, in order, into the files of a prepared folder. The caller locks the folder
/// and publishes it. Throws InputError for an empty input, or inputs that were prepared unalike.
Manifest merge_inputs(std::span<const Input> inputs, const PrepareSettings& settings,
                      Tokenizer& tokenizer, const Path& folder);

}  // namespace lockstep::data
