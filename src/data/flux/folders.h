#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "formats/webdataset.h"
#include "recipe/recipe.h"

// A prepared data set is a root folder with `train`, `val` and `empty_encodings`.

namespace lockstep::flux_data {

constexpr std::string_view kTrain = "train";
constexpr std::string_view kVal = "val";
constexpr std::string_view kEmptyEncodings = "empty_encodings";

/// What `prepare flux` keeps in a split's folder for its own next start.
inline Path records_folder(const Path& split) { return split / ".prepared"; }
/// Exists from the start of a split's preparation until its last shard is whole.
inline Path unfinished_marker(const Path& split) { return records_folder(split) / "unfinished"; }

Path shard_path(const Path& split, int64_t number);
/// The number of a file that `shard_path` named.
std::optional<int64_t> shard_number(const Path& file);

/// The folder's own files with this ending, sorted by name. None if it is no folder.
std::vector<Path> files_ending_in(const Path& folder, std::string_view ending);

/// The folder above, however the path is spelt.
Path root_above(const Path& split);

/// `named` if it holds shards, else its folder for `split`. Throws InputError if neither does.
Path split_folder(const Path& named, std::string_view split);

/// The validation split of each source that is a root folder and has one.
std::vector<DataSource> validation_splits_in(const std::vector<DataSource>& sources);

/// The shards in the order of their names. Throws InputError unless each is whole, and all that
/// Energon's files list are there.
std::vector<WebShard> open_shards(const Path& split, const Origin& origin, Findings& findings);

}  // namespace lockstep::flux_data
