#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "data/prepared.h"
#include "data/rows.h"

namespace lockstep::data {

/// One example, or one piece of a text.
struct Sample {
  int64_t position = 0;  ///< Of its first token in the .bin file.
  int32_t inputs = 0;    ///< The room that it takes in a row.
  int32_t labels = 0;    ///< How many of the inputs are followed by a token of the same sample.
};

/// How many documents met some fate, and the number, from 1, of the first.
struct Tally {
  int64_t count = 0;
  int64_t first = 0;
};

struct Samples {
  std::vector<Sample> all;  ///< In file order.
  Tally dropped;            ///< For having no target.
  Tally truncated;
  int64_t longest_example = 0;
};

Samples cut_samples(const PreparedData& data, int64_t seq_length);

int64_t count_targets(const PreparedData& data, const Sample& sample);

enum class Packing : uint8_t {
  none,      ///< One sample a row.
  in_order,  ///< A row ends when the next sample does not fit.
  tight,     ///< Best fit, longest first.
};

/// The samples as rows, pass after pass in the same order.
std::shared_ptr<const Rows> pack_samples(std::shared_ptr<const PreparedData> data,
                                         std::span<const Sample> samples, int64_t seq_length,
                                         Packing packing);

}  // namespace lockstep::data
