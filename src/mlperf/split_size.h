#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"

namespace lockstep::mlperf {

struct SplitSize {
  int64_t samples = 0;
  bool is_assumed = false;  ///< The folder is not on this machine, so it is the benchmark's.
};

/// The samples in a validation split, or in the `val` of a whole data set, from the sizes of its
/// shards' indexes. No shard or index is opened, so a timed run may ask before its clock starts.
/// Nothing if the folder exists, but cannot be counted so.
std::optional<SplitSize> size_of_split(const Path& folder);

/// "29,696 samples", and that this is assumed, if it is.
std::string to_string(const SplitSize& size);

}  // namespace lockstep::mlperf
