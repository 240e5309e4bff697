#pragma once

#include <cstdint>

#include "base/files.h"

namespace lockstep {

/// Of the whole file, in flat memory.
uint64_t file_checksum(const Path& path);

/// Of all of a file up to 1 MiB, and of a larger one 16 pieces that are spread evenly and make as
/// much. It is cheap enough for every rank to take at every start.
uint64_t sampled_checksum(const Path& path);

}  // namespace lockstep
