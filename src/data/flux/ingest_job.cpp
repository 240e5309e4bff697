#include "data/flux/ingest_job.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/flux/folders.h"
#include "formats/http.h"
#include "recipe/overrides.h"
#include "recipe/values.h"
#include "recipe/variables.h"
#include "recipe/yaml.h"

namespace lockstep::flux_data {
namespace {

void add_split(IngestJob& job, IngestPart part) {
  const auto earlier = std::ranges::find(job.splits, part.folder, &IngestPart::folder);
  if (earlier != job.splits.end()) {
    throw InputError(
        "both {} and {} would fill `{}`; prepare them into two outputs, and list both "
        "in the recipe",
        earlier->source, part.source, part.folder);
  }
  job.splits.push_back(std::move(part));
}

/// By the last name in the path, since the folders above are named for other reasons.
std::optional<std::string> folder_suggested_by(const std::string& source) {
  const std::string name = (Path(source) / "").parent_path().filename();
  const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  if (has("empty")) return std::string(kEmptyEncodings);
  const bool is_train = has("train") || has("cc12m");
  const bool is_val = has("val") || has("coco");
  if (is_train == is_val) return std::nullopt;
  return std::string(is_train ? kTrain : kVal);
}

bool holds_source_files(const Path& folder) {
  return !files_ending_in(folder, ".arrow").empty() || exists(folder / kEmptyT5);
}

/// Makes the list a map by number, so that overrides can reach into it.
void number_datasets(Node& tree) {
  const Node* list = tree.find_value("datasets");
  if (list == nullptr || list->kind != Node::Kind::list) return;
  Node map = *list;
  map.kind = Node::Kind::map;
  for (size_t index = 0; index < map.children.size(); ++index) {
    map.children[index].key = std::to_string(index);
  }
  tree.put("datasets", std::move(map));
}

std::string key_by_number(const Node& tree, const std::string& key) {
  const Node* datasets = tree.find_value("datasets");
  if (datasets == nullptr) return key;
  for (const Node& entry : datasets->children) {
    const Node* name = entry.find_value("name");
    const std::string section =
        join_keys("datasets", name != nullptr ? spelling(*name) : entry.key);
    if (is_within(key, section)) return "datasets." + entry.key + key.substr(section.size());
  }
  return key;
}

/// The map at this key, or an empty one.
Node section_of(const Node& parent, std::string_view name, const std::vector<std::string>& keys) {
  const Node* section = parent.find_value(name);
  if (section == nullptr) return {};
  if (section->kind != Node::Kind::map) refuse_type(*section, "a map");
  refuse_unknown_keys(*section, keys);
  return *section;
}

const Node& required_in(const Node& section, std::string_view name) {
  if (const Node* value = section.find_value(name)) return *value;
  throw BadValue("missing-key", section, fmt::format("needs `{}`", name));
}

std::string folder_name_in(const Node& node) {
  std::string name = text("a folder's name").read(node);
  if (name.starts_with('.') || name.find('/') != std::string::npos) {
    refuse_type(node, "a folder's name, and not a path");
  }
  return name;
}

void read_parts(const Node& tree, IngestJob& job) {
  const Node& datasets = required_in(tree, "datasets");
  if (datasets.kind != Node::Kind::map) refuse_type(datasets, "a list");
  for (const Node& listed : datasets.children) {
    if (listed.kind == Node::Kind::null) continue;
    const Node entry = section_of(datasets, listed.key, {"name", "manifest_url", "split_name"});
    add_split(job, {text().read(required_in(entry, "manifest_url")),
                    folder_name_in(required_in(entry, "split_name"))});
  }
  const Node empty = section_of(tree, "empty_encodings", {"manifest_url", "output_subdir"});
  const Node* manifest = empty.find_value("manifest_url");
  if (manifest == nullptr) return;
  const Node* folder = empty.find_value("output_subdir");
  job.empty_encodings = {text().read(*manifest), folder != nullptr ? folder_name_in(*folder)
                                                                   : std::string(kEmptyEncodings)};
}

}  // namespace

IngestJob read_ingest_file(const Path& file, const std::vector<std::string>& overrides,
                           Findings& findings) {
  constexpr int64_t kMostAtOnce = 256;
  Node tree = read_yaml_file(file, findings);
  if (tree.kind != Node::Kind::map) refuse_type(tree, "Primus' ingest settings");
  expand_variables(tree, findings);
  number_datasets(tree);
  for (const Override& change : parse_overrides(overrides, findings)) {
    tree.put(key_by_number(tree, change.key), change.value);
    number_datasets(tree);
  }
  findings.throw_if_errors<InputError>();
  refuse_unknown_keys(tree, {"datasets", "empty_encodings", "output", "pipeline"});

  IngestJob job;
  read_parts(tree, job);
  const Node output = section_of(tree, "output", {"output_dir"});
  if (const Node* folder = output.find_value("output_dir")) job.output = text().read(*folder);
  const Node pipeline =
      section_of(tree, "pipeline", {"max_workers", "prefetch_depth", "max_files"});
  if (const Node* most = pipeline.find_value("max_files")) job.max_files = whole(1).read(*most);
  if (const Node* most = pipeline.find_value("max_workers")) {
    job.max_workers = whole(1, kMostAtOnce).read(*most);
  }
  if (const Node* most = pipeline.find_value("prefetch_depth")) {
    job.prefetch_depth = whole(1, kMostAtOnce).read(*most);
  }
  return job;
}

void add_source(IngestJob& job, const std::string& source,
                const std::optional<std::string>& split) {
  const bool is_local = !is_web_address(source);
  if (is_local && !exists(Path(source))) throw InputError("there is no file or folder {}", source);
  if (is_local && !split && !holds_source_files(source)) {
    std::vector<Path> folders = files_ending_in(source, "");
    std::erase_if(folders, [](const Path& folder) { return !holds_source_files(folder); });
    for (const Path& folder : folders) add_source(job, folder, std::nullopt);
    if (!folders.empty()) return;
  }
  std::optional<std::string> folder = folder_suggested_by(source);
  if (folder == kEmptyEncodings) {
    if (job.empty_encodings) throw InputError("{} is a second source of empty encodings", source);
    job.empty_encodings = {source, *folder};
    return;
  }
  if (split) folder = split;
  if (!folder) {
    throw InputError("the name of {} does not tell its split; give --split train or --split val",
                     source);
  }
  add_split(job, {source, *folder});
}

}  // namespace lockstep::flux_data
