#include "data/flux/folders.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <string>

#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "data/flux/energon.h"

namespace lockstep::flux_data {
namespace {

bool holds_split(const Path& folder) {
  return !files_ending_in(folder, ".tar").empty() || exists(unfinished_marker(folder));
}

/// `prefix` is how the paths of the shards' folder start in `root`'s list.
void compare_with_energon(const std::vector<WebShard>& shards, const Path& root,
                          const Path& prefix) {
  require_splits_by_folder(root);
  std::map<Path, int64_t> sizes;
  for (const WebShard& shard : shards) sizes[shard.path().filename()] = shard.size();
  for (const auto& [name, count] : energon_counts(root)) {
    if (Path(name).parent_path() != prefix) continue;
    const auto found = sizes.find(Path(name).filename());
    if (found != sizes.end() && found->second == count) continue;
    throw InputError(
        "{}/.nv-meta lists {} in {}, but {}; prepare the data again, or remove that list",
        root.string(), counted(count, "sample"), name,
        found == sizes.end() ? "there is no such shard" : fmt::format("it has {}", found->second));
  }
}

/// Primus goes on after a file that it cannot convert, and may have closed a shorter shard.
void warn_of_losses(const std::vector<WebShard>& shards, const Path& split, const Origin& origin,
                    Findings& findings) {
  for (int64_t place = 0; place < std::ssize(shards); ++place) {
    if (shard_number(shards[place].path()).value_or(place) == place) continue;
    findings.warning("missing-shard", origin,
                     fmt::format("there is no {}, though later shards exist; prepare the data "
                                 "again to get its samples",
                                 shard_path(split, place).string()));
    break;
  }
  if (exists(records_folder(split))) return;
  for (const Path& file : {split / "failed_files.json", root_above(split) / "failed_files.json"}) {
    if (!exists(file) || Json::parse(read_json_text(file), nullptr, false).empty()) continue;
    findings.warning("failed-files", origin,
                     fmt::format("{} lists files that were not converted, so samples may be "
                                 "missing; prepare the data again",
                                 file.string()));
  }
}

}  // namespace

Path shard_path(const Path& split, int64_t number) {
  return split / fmt::format("shard_{:06}.tar", number);
}

std::optional<int64_t> shard_number(const Path& file) {
  const std::string name = file.filename();
  int64_t number = 0;
  std::from_chars(name.data() + (name.find('_') + 1), name.data() + name.size(), number);
  if (name != shard_path({}, number)) return std::nullopt;
  return number;
}

std::vector<Path> files_ending_in(const Path& folder, std::string_view ending) {
  std::vector<Path> files;
  if (!is_directory(folder)) return files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(ending) && !name.starts_with('.')) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

Path root_above(const Path& split) {
  return (absolute(split) / "..").lexically_normal().parent_path();
}

Path split_folder(const Path& named, std::string_view split) {
  if (!exists(named)) throw InputError("there is no folder {}", named.string());
  if (holds_split(named)) return named;
  if (holds_split(named / split)) return named / split;
  if (!files_ending_in(named, ".arrow").empty() || named.extension() == ".arrow") {
    throw InputError("{} is Arrow data; first run `lockstep prepare flux` on its folder",
                     named.string());
  }
  throw InputError(
      "there are no .tar shards in {} or {}; name a folder that `lockstep prepare "
      "flux` or Primus made",
      named.string(), (named / split).string());
}

std::vector<DataSource> validation_splits_in(const std::vector<DataSource>& sources) {
  std::vector<DataSource> splits;
  for (const DataSource& source : sources) {
    const Path split = Path(source.path) / kVal;
    if (holds_split(split) && !holds_split(source.path)) splits.push_back({split});
  }
  return splits;
}

std::vector<WebShard> open_shards(const Path& split, const Origin& origin, Findings& findings) {
  if (exists(unfinished_marker(split))) {
    throw InputError(
        "the preparation of {} has not finished; run `lockstep prepare flux` again, "
        "and it goes on from there",
        split.string());
  }
  std::vector<WebShard> shards;
  for (Path& file : files_ending_in(split, ".tar")) shards.emplace_back(std::move(file));
  compare_with_energon(shards, split, {});
  const Path own_name = (absolute(split) / "").lexically_normal().parent_path().filename();
  compare_with_energon(shards, root_above(split), own_name);
  warn_of_losses(shards, split, origin, findings);
  return shards;
}

}  // namespace lockstep::flux_data
