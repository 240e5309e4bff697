#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace lockstep {

/// Entries that are no weights, counted by what they are.
using LeftOut = std::map<std::string, int64_t>;

constexpr const char* kOptimizerState = "optimizer state";

/// What becomes of each entry of a source. All but the padding add up to `entries`.
struct Account {
  int64_t entries = 0;  ///< As the files list them.
  int64_t weights = 0;
  int64_t scales = 0;  ///< Of quantised weights, into which they are multiplied.
  int64_t copies = 0;  ///< Tied or replicated, and equal to a weight.
  int64_t carried = 0;
  LeftOut left_out;
  int64_t padding_rows = 0;  ///< Past the vocabulary, and trimmed.
};

}  // namespace lockstep
