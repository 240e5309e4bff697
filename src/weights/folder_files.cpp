#include "weights/folder_files.h"

#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/json_text.h"
#include "weights/folder.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

/// Tensor name → file name.
using WeightMap = std::map<std::string, std::string>;

WeightMap read_weight_map(const Path& index) {
  try {
    return nlohmann::json::parse(read_json_text(index)).at("weight_map");
  } catch (const nlohmann::json::exception& error) {
    throw InputError("cannot read {}: it needs a `weight_map` from tensors to files ({})",
                     index.string(), error.what());
  }
}

std::vector<Path> listed_files(const Path& folder, const WeightMap& weight_map) {
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map) shards.insert(shard);
  std::vector<Path> paths;
  std::vector<std::string> missing;
  for (const std::string& shard : shards) {
    paths.push_back(path_inside(folder, shard, kIndexFile));
    if (!std::filesystem::exists(paths.back())) missing.push_back(shard);
  }
  if (missing.empty()) return paths;
  throw InputError("{} lists files that are not there:{}\nFetch the model again",
                   (folder / kIndexFile).string(), list_some("missing files", missing));
}

}  // namespace

std::deque<SafetensorsFile> open_weight_files(const Path& folder) {
  const bool is_single = std::filesystem::exists(folder / kWeightsFile);
  const WeightMap weight_map = is_single ? WeightMap() : read_weight_map(folder / kIndexFile);
  std::deque<SafetensorsFile> files;
  std::map<std::string, const SafetensorsFile*> holders;
  for (const Path& path :
       is_single ? std::vector{folder / kWeightsFile} : listed_files(folder, weight_map)) {
    const SafetensorsFile& file = files.emplace_back(path);
    file.release_pages();
    for (const TensorInfo& info : file.tensors()) {
      const auto [holder, is_new] = holders.try_emplace(info.name, &file);
      if (is_new) continue;
      throw InputError("tensor '{}' is in both {} and {}; fetch the model again", info.name,
                       holder->second->path().string(), path.string());
    }
  }
  for (const auto& [tensor, shard] : weight_map) {
    if (holders.contains(tensor)) continue;
    throw InputError("{} puts tensor '{}' in {}, which lacks it; fetch the model again",
                     (folder / kIndexFile).string(), tensor, shard);
  }
  return files;
}

std::set<std::string> tensor_names(const Path& folder) {
  std::set<std::string> names;
  if (std::filesystem::exists(folder / kWeightsFile)) {
    const SafetensorsFile file(folder / kWeightsFile);
    for (const TensorInfo& info : file.tensors()) names.insert(info.name);
  } else {
    for (const auto& [tensor, shard] : read_weight_map(folder / kIndexFile)) names.insert(tensor);
  }
  return names;
}

QuantisedSettings quantised_settings(const Path& folder) {
  constexpr int64_t kLargestBlock = 1 << 20;
  QuantisedSettings settings;
  if (!std::filesystem::exists(folder / kConfigFile)) return settings;
  const Node config = read_json_file(folder / kConfigFile);
  for (const char* key : {"torch_dtype", "dtype"}) {
    const Node* dtype = config.find_value(key);
    if (dtype != nullptr && dtype->scalar == "float32") settings.dtype = at::kFloat;
    if (dtype != nullptr && dtype->scalar == "float16") settings.dtype = at::kHalf;
  }
  const Node* block = config.find_value("quantization_config.weight_block_size");
  if (block == nullptr) return settings;
  const Json sizes = to_json(*block);
  const auto is_size = [](const Json& size) {
    return size.is_number_integer() && size > 0 && size <= kLargestBlock;
  };
  if (!sizes.is_array() || sizes.size() != 2 || !is_size(sizes[0]) || !is_size(sizes[1])) {
    throw InputError("{}: `weight_block_size` must be two sizes, such as [128, 128], not {}",
                     to_string(block->origin.place), sizes.dump());
  }
  settings.fp8_block = {sizes[0].get<int64_t>(), sizes[1].get<int64_t>()};
  return settings;
}

}  // namespace lockstep
