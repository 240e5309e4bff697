#include "data/flux/energon.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_text.h"
#include "recipe/yaml.h"
#include "recipe/yaml_writer.h"

namespace lockstep::flux_data {
namespace {

Path energon_file(const Path& root, std::string_view name) { return root / ".nv-meta" / name; }

Json read_energon_splits(const Path& root) {
  const Path file = energon_file(root, "split.yaml");
  Json splits{{"split_parts", Json::object()}, {"exclude", Json::array()}};
  if (!exists(file)) return splits;
  Findings of_duplicate_keys;
  const Json written = to_json(read_yaml_file(file, of_duplicate_keys));
  if (!written.is_object() || !written.value("split_parts", Json()).is_object()) {
    throw InputError("{} has no `split_parts`; mend or remove it", file.string());
  }
  splits.update(written);
  return splits;
}

}  // namespace

ShardCounts energon_counts(const Path& root) {
  const Path file = energon_file(root, ".info.json");
  if (!exists(file)) return {};
  try {
    // Thousands of keys would take an ordered object quadratic time.
    return nlohmann::json::parse(read_json_text(file)).at("shard_counts").get<ShardCounts>();
  } catch (const nlohmann::json::exception& error) {
    throw InputError("{} has no readable `shard_counts` ({}); mend or remove it", file.string(),
                     error.what());
  }
}

void require_splits_by_folder(const Path& root) {
  const std::string file = energon_file(root, "split.yaml");
  const Json splits = read_energon_splits(root);
  if (!splits["exclude"].empty()) {
    throw InputError(
        "{} excludes samples, but Lockstep reads all of a folder; remove them from "
        "the shards, and empty `exclude`",
        file);
  }
  const auto has_loose_shard = [](const Json& part) {
    return std::any_of(part.begin(), part.end(), [](const Json& name) {
      return name.is_string() && !Path(name.get<std::string>()).has_parent_path();
    });
  };
  const Json& parts = splits["split_parts"];
  if (std::count_if(parts.begin(), parts.end(), has_loose_shard) < 2) return;
  throw InputError("{} divides one folder's shards among splits; give each split a folder", file);
}

void drop_energon_key_index(const Path& root) {
  for (const char* name : {"index.sqlite", "index.uuid"}) remove(energon_file(root, name));
}

void list_for_energon(const Path& root, const std::string& split, const ShardCounts& shards) {
  const FileLock lock(energon_file(root, ".lock"));
  ShardCounts counts = energon_counts(root);
  std::erase_if(counts, [&](const auto& entry) { return entry.first.starts_with(split + "/"); });
  counts.insert(shards.begin(), shards.end());
  Json splits = read_energon_splits(root);
  Json& names = splits["split_parts"][split] = Json::array();
  for (const auto& [name, count] : shards) names.push_back(name);

  const nlohmann::json info{{"shard_counts", counts}};
  write_atomically(energon_file(root, ".info.json"), info.dump(2) + "\n");
  write_atomically(energon_file(root, "split.yaml"), yaml_document(splits));
  if (exists(energon_file(root, "dataset.yaml"))) return;
  const Json dataset{{"__module__", "megatron.energon"},
                     {"__class__", "CrudeWebdataset"},
                     {"subflavors", {{"encoding", "preencoded_numpy"}}}};
  write_atomically(energon_file(root, "dataset.yaml"), yaml_document(dataset));
}

}  // namespace lockstep::flux_data
