#include "convert/tp_plan/inputs.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "convert/tp_plan/memory_names.h"
#include "convert/tp_plan/own_placement.h"
#include "recipe/yaml.h"
#include "weights/folder.h"
#include "weights/manifest.h"

namespace lockstep::tp {
namespace {

namespace fs = std::filesystem;

// The ordered kind takes quadratic time over a model's hundred thousand names.
using Listing = nlohmann::json;

constexpr std::string_view kListingForms =
    R"(write [{"name": …, "shape": […]}, …], [[name, shape], …] or {name: shape, …})";

Listing parse_listing(std::string_view text, const Path& path) {
  try {
    check_json_limits(text);
    return Listing::parse(text);
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  } catch (const Listing::exception& error) {
    throw InputError("{} is not valid JSON: {}", path.string(), error.what());
  }
}

/// `value` is a list of sizes, or has one under "shape".
NamedShape listed_tensor(std::string name, const Listing& value, const Path& path) {
  constexpr double kMostElements = 1e15;
  const Listing& sizes = value.is_object() && value.contains("shape") ? value["shape"] : value;
  const auto is_size = [](const Listing& size) { return size.is_number_unsigned(); };
  if (!sizes.is_array() || !std::ranges::all_of(sizes, is_size)) {
    throw InputError("{}: the shape of '{}' is not a list of sizes; {}", path.string(), name,
                     kListingForms);
  }
  double elements = 1;
  for (const Listing& size : sizes) elements *= std::max(1.0, size.get<double>());
  if (elements > kMostElements) {
    throw InputError("{}: no tensor is as large as '{}', {}", path.string(), name, sizes.dump());
  }
  return {std::move(name), sizes.get<Shape>()};
}

NamedShape listed_item(const Listing& item, const Path& path) {
  if (item.is_array() && item.size() >= 2 && item[0].is_string()) {
    return listed_tensor(item[0], item[1], path);
  }
  if (item.is_object() && item.contains("name") && item["name"].is_string()) {
    return listed_tensor(item["name"], item, path);
  }
  throw InputError("{}: {:.80} is no name with a shape; {}", path.string(), item.dump(),
                   kListingForms);
}

std::vector<NamedShape> listed_tensors(const Listing& listing, const Path& path) {
  for (const char* wrapper : {"tensors", "parameters"}) {
    if (listing.is_object() && listing.contains(wrapper) && listing[wrapper].is_structured()) {
      return listed_tensors(listing[wrapper], path);
    }
  }
  std::vector<NamedShape> tensors;
  for (const auto& [name, value] : listing.items()) {
    if (name == "__metadata__") continue;
    tensors.push_back(listing.is_object() ? listed_tensor(name, value, path)
                                          : listed_item(value, path));
  }
  return tensors;
}

std::vector<NamedShape> header_tensors(const Path& path) {
  const MappedFile file(path);
  const std::span<const std::byte> bytes = file.bytes();
  uint64_t length = 0;
  if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
  if (length == 0 || length > bytes.size() - sizeof length) {
    throw InputError("{} has no whole safetensors header in its {} bytes; fetch it again",
                     path.string(), bytes.size());
  }
  const std::string_view header(reinterpret_cast<const char*>(bytes.data()) + sizeof length,
                                length);
  return listed_tensors(parse_listing(header, path), path);
}

std::set<Path> indexed_files(const Path& index) {
  const Listing listing = parse_listing(read_json_text(index), index);
  const auto is_name = [](const Listing& file) { return file.is_string(); };
  if (!listing.contains("weight_map") || !std::ranges::all_of(listing["weight_map"], is_name)) {
    throw InputError("{} needs a `weight_map` from tensors to files", index.string());
  }
  std::set<Path> files;
  for (const Listing& file : listing["weight_map"]) {
    files.insert(path_inside(index.parent_path(), file, index.filename().string()));
  }
  return files;
}

std::set<Path> weight_files(const Path& path) {
  if (path.extension() == ".safetensors") return {path};
  if (path.string().ends_with(".safetensors.index.json")) return indexed_files(path);
  if (!fs::is_directory(path)) return {};
  if (fs::exists(path / kWeightsFile)) return {path / kWeightsFile};
  if (fs::exists(path / kIndexFile)) return indexed_files(path / kIndexFile);
  if (fs::exists(path / kManifestFile)) return {};  // A checkpoint's files hold shards.
  std::set<Path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (entry.path().extension() == ".safetensors") files.insert(entry.path());
  }
  return files;
}

ModelShapes declared_shapes(const Path& path) {
  OwnPlacement own = own_placement(path);
  ModelShapes model{.config = std::move(own.config)};
  for (TensorPlacement& tensor : own.tensors) {
    model.tensors.push_back({std::move(tensor.name), std::move(tensor.shape)});
  }
  return model;
}

ModelShapes find_shapes(const Path& path) {
  if (const std::set<Path> files = weight_files(path); !files.empty()) {
    ModelShapes model;
    for (const Path& file : files) {
      std::ranges::move(header_tensors(file), std::back_inserter(model.tensors));
    }
    const Path config = files.begin()->parent_path() / kConfigFile;
    if (fs::exists(config)) model.config = read_json_file(config);
    return model;
  }
  if (fs::is_directory(path)) return declared_shapes(path);
  const Listing listing = parse_listing(read_json_text(path), path);
  const bool is_config = listing.contains("model_type") && !listing.contains("tensors");
  return is_config ? declared_shapes(path) : ModelShapes{listed_tensors(listing, path)};
}

const Node* plan_in_config(const Node& document) {
  for (const std::string section : {"", "text_config."}) {
    for (const char* key : {"base_model_tp_plan", "tp_plan", "_tp_plan", "parallel.plan"}) {
      if (const Node* plan = document.find_value(section + key)) return plan;
    }
  }
  return nullptr;
}

}  // namespace

ModelShapes read_shapes(const Path& path) {
  ModelShapes model = find_shapes(path);
  if (model.tensors.empty()) throw InputError("{} has no tensors", path.string());
  std::set<std::string_view> names;
  for (const NamedShape& tensor : model.tensors) {
    if (names.insert(tensor.name).second) continue;
    throw InputError("{} has the tensor '{}' twice", path.string(), tensor.name);
  }
  return with_memory_names(std::move(model));
}

WrittenPlan read_plan(const Path& path, Findings& findings) {
  // JSON is YAML too, and read as that it has its duplicate keys reported.
  const Node document = read_yaml_file(path, findings);
  const Node* inner = plan_in_config(document);
  if (inner == nullptr && document.has("model_type")) {
    throw InputError(
        "{} is a config without `base_model_tp_plan`, which transformers does not save; write "
        "`json.dumps(config.base_model_tp_plan)` to a file and name that",
        path.string());
  }
  const Node& rules = inner != nullptr ? *inner : document;
  if (rules.kind != Node::Kind::map) {
    throw InputError(R"({} is no plan; write a map, such as {{"layers.*.mlp.fc1": "colwise"}})",
                     path.string());
  }
  WrittenPlan plan{.file = path.string(), .config = inner != nullptr ? document : Node{}};
  for (const Node& rule : rules.children) {
    if (!rule.scalar.is_string()) {
      throw InputError("{}: the style of '{}' must be a name, such as colwise",
                       to_string(rule.origin.place), rule.key);
    }
    plan.rules.push_back({rule.key, rule.scalar.get<std::string>(), {rule.key, rule.origin.place}});
  }
  return plan;
}

}  // namespace lockstep::tp
