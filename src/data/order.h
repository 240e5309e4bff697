#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "data/rows.h"

// Rows made of other rows.

namespace lockstep::data {

using SharedRows = std::shared_ptr<const Rows>;

/// A fresh permutation in each pass.
SharedRows shuffled(SharedRows rows, uint64_t seed);

/// One source after another, in each pass.
SharedRows concatenated(std::vector<SharedRows> sources);

/// Scaled to a sum of 1.
std::vector<double> normalised(std::vector<double> weights);

/// Megatron's blend: each row is the next of the source that is furthest behind its share.
/// With a `length`, the first so many rows repeat. Without, each source goes on through its own
/// passes, and a pass has as many rows as the sources have together.
SharedRows blended(std::vector<SharedRows> sources, const std::vector<double>& weights,
                   std::optional<int64_t> length);

/// The blend in proportion to the sources' sizes, in which each pass has every row once.
SharedRows interleaved(std::vector<SharedRows> sources);

/// The size of each source.
std::vector<double> sizes_of(const std::vector<SharedRows>& sources);

}  // namespace lockstep::data
