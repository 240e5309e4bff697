#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/files.h"

// The folder `.nv-meta`, in which Energon lists a data set's shards. Faults are InputErrors.

namespace lockstep::flux_data {

/// The samples in each shard, by its path from the root.
using ShardCounts = std::map<std::string, int64_t>;

/// Empty if the root has no such list.
ShardCounts energon_counts(const Path& root);

/// Lockstep reads all of a folder. This throws if Energon, given `root`, would leave samples out,
/// or would divide the shards directly in it among splits.
void require_splits_by_folder(const Path& root);

/// Removes `index.sqlite`, whose offsets a new shard would make wrong.
void drop_energon_key_index(const Path& root);

/// Puts these in place of the split's earlier shards, and keeps what is listed of other splits.
/// There is no `index.sqlite`, which Energon needs only to find a sample by its key.
void list_for_energon(const Path& root, const std::string& split, const ShardCounts& shards);

}  // namespace lockstep::flux_data
