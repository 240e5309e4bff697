#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/pickle.h"
#include "weights/megatron/files.h"

// What `files.cpp` and the two formats need of each other.

namespace lockstep {

constexpr const char* kRunState = "run settings and counters";

/// What an entry is, if its key says that it is no weight.
std::optional<std::string> left_out_as(std::string_view key);

/// The `args` of a checkpoint's outermost dict.
Json args_in(const PickleValue& state);

bool has_legacy_ranks(const Path& folder);
Json read_legacy_args(const Path& iteration);
MegatronFiles open_legacy(const Path& iteration);

bool has_dist_files(const Path& folder);
Json read_dist_args(const Path& iteration);
MegatronFiles open_dist(const Path& iteration);

}  // namespace lockstep
