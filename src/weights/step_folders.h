#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/files.h"

// The entries of a `checkpoints` folder. Only a whole checkpoint is ever named `step-N`: a folder
// has a suffix while it is being written or removed.

namespace lockstep {

Path step_folder(const Path& checkpoints, int64_t step);

/// Where that step is written until it is complete.
Path partial_folder(const Path& checkpoints, int64_t step);

/// Newest first. Empty if there is no such folder.
std::vector<int64_t> saved_steps(const Path& checkpoints);

/// `folder` itself if it is a checkpoint; else the newest in it, or in its `checkpoints`.
std::optional<Path> find_checkpoint(const Path& folder);

/// Removes the folders that were being written or removed when a run was killed.
void remove_leftovers(const Path& checkpoints);

/// Removes all but the newest `keep`.
void prune(const Path& checkpoints, int64_t keep);

/// Gives a folder a name under which it is neither loaded nor removed, and returns it.
Path set_aside(const Path& folder);

}  // namespace lockstep
