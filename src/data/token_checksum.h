#pragma once

#include <string>

#include "base/files.h"

namespace lockstep::data {

/// In hexadecimal: of all of a prefix's .bin file up to 1 MiB, and of a larger one 16 pieces that
/// are spread evenly and make as much. No more, since every rank takes it at every start.
std::string token_checksum(const Path& prefix);

}  // namespace lockstep::data
