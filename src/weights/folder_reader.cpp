#include "weights/folder_reader.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/error.h"
#include "weights/folder.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

/// Tensor name → file name.
std::map<std::string, std::string> read_weight_map(const Path& index) {
  try {
    return nlohmann::json::parse(read_file(index)).at("weight_map");
  } catch (const nlohmann::json::exception& error) {
    throw InputError("cannot read {}: it needs a `weight_map` from tensors to files ({})",
                     index.string(), error.what());
  }
}

/// Older versions of transformers saved this table, which follows from the config.
bool is_stale_rotary_table(const std::string& name) {
  return name.ends_with("rotary_emb.inv_freq");
}

bool suits(const ParamSpec& spec, at::ScalarType dtype) {
  return spec.storage == Storage::int64 ? at::isIntegralType(dtype, /*includeBool=*/false)
                                        : at::isFloatingType(dtype);
}

}  // namespace

FolderReader::FolderReader(Path folder, const Declarations& model, const NameMap& names)
    : folder_(std::move(folder)) {
  if (std::filesystem::exists(folder_ / kWeightsFile)) {
    open_file(folder_ / kWeightsFile);
  } else {
    open_shards();
  }
  take_carried(names);
  for (const ParamSpec& spec : model.params) {
    located_[spec.name] = locate(spec, rule_of(spec, names));
  }
  refuse_quantised(model);
  require_fit(model);
}

void FolderReader::open_file(const Path& path) {
  const SafetensorsFile& file = files_.emplace_back(path);
  file.release_pages();
  for (const TensorInfo& info : file.tensors()) {
    const auto [entry, is_new] = stored_.try_emplace(info.name, &file, &info);
    if (!is_new) {
      throw InputError("tensor '{}' is in both {} and {}; fetch the model again", info.name,
                       entry->second.file->path().string(), path.string());
    }
  }
}

void FolderReader::open_shards() {
  const Path index = folder_ / kIndexFile;
  const std::map<std::string, std::string> weight_map = read_weight_map(index);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map) shards.insert(shard);

  std::vector<std::string> missing;
  for (const std::string& shard : shards) {
    const Path path = path_inside(folder_, shard, kIndexFile);
    if (std::filesystem::exists(path)) {
      open_file(path);
    } else {
      missing.push_back(shard);
    }
  }
  if (!missing.empty()) {
    throw InputError("{} lists files that are not there:{}\nFetch the model again", index.string(),
                     list_some("missing files", missing));
  }
  for (const auto& [tensor, shard] : weight_map) {
    if (stored_.contains(tensor)) continue;
    throw InputError("{} puts tensor '{}' in {}, which lacks it; fetch the model again",
                     index.string(), tensor, shard);
  }
}

void FolderReader::take_carried(const NameMap& names) {
  for (const SafetensorsFile& file : files_) {
    const auto carrier = std::make_shared<CarriedFile>(file.path());
    for (const TensorInfo& info : file.tensors()) {
      std::optional<std::string> name = carried_name(names, info.name);
      if (!name) continue;
      carried_.push_back(carrier->carry(info, std::move(*name)));
      stored_.erase(info.name);
    }
  }
  carried_ = in_order(std::move(carried_), folder_);
}

// If no spelling is complete, the one that comes nearest gives the most useful complaints.
FolderReader::Located FolderReader::locate(const ParamSpec& spec, const NameRule& rule) const {
  const auto is_there = [&](const FileTensor& tensor) { return stored_.contains(tensor.name); };
  Located located;
  double best_share = -1;
  for (const std::vector<std::string>& spelling : rule.spellings) {
    std::vector<FileTensor> parts = file_tensors(spec, spelling);
    const double share = static_cast<double>(std::ranges::count_if(parts, is_there)) /
                         static_cast<double>(parts.size());
    if (share <= best_share) continue;
    best_share = share;
    located.parts = std::move(parts);
  }
  for (const auto* copies : {&rule.written_copies, &rule.unwritten_copies}) {
    for (const std::string& name : *copies) {
      if (stored_.contains(name)) located.copies.push_back(whole_tensor(spec, name));
    }
  }
  return located;
}

// This comes first, because the scales and packed shapes of such a model would bury the cause.
void FolderReader::refuse_quantised(const Declarations& model) const {
  std::set<std::string> tables;
  for (const ParamSpec& spec : model.params) {
    if (spec.storage != Storage::int64) continue;
    for (const FileTensor& part : located_.at(spec.name).parts) tables.insert(part.name);
  }
  std::vector<std::string> quantised;
  for (const auto& [name, stored] : stored_) {
    const at::ScalarType dtype = stored.info->dtype;
    if (c10::elementSize(dtype) > 1 || dtype == at::kBool || tables.contains(name)) continue;
    quantised.push_back(fmt::format("{} is {}", name, dtype_name(dtype)));
  }
  if (quantised.empty()) return;
  throw InputError(
      "the weights in {} are quantised, and cannot be trained:{}\n"
      "Set `model.from` to a release of this model in BF16, F16 or F32",
      folder_.string(), list_some("quantised tensors", quantised));
}

void FolderReader::require_fit(const Declarations& model) const {
  Mismatches mismatches(model);
  std::set<std::string> placed;
  const auto place = [&](const ParamSpec& spec, const FileTensor& tensor) {
    const auto found = stored_.find(tensor.name);
    if (found == stored_.end()) {
      mismatches.missing(tensor.name, tensor.shape);
      return;
    }
    placed.insert(tensor.name);
    const TensorInfo& info = *found->second.info;
    if (info.shape != tensor.shape) mismatches.misshapen(info.name, info.shape, tensor.shape);
    if (suits(spec, info.dtype)) return;
    mismatches.mistyped(fmt::format("{} is {}, but the model needs {} numbers", info.name,
                                    dtype_name(info.dtype),
                                    spec.storage == Storage::int64 ? "whole" : "real"));
  };
  for (const ParamSpec& spec : model.params) {
    const Located& located = located_.at(spec.name);
    const size_t placed_before = placed.size();
    for (const FileTensor& part : located.parts) place(spec, part);
    if (placed.size() == placed_before) mismatches.absent(spec);
    for (const FileTensor& copy : located.copies) place(spec, copy);
  }
  for (const auto& [name, stored] : stored_) {
    if (placed.contains(name) || is_stale_rotary_table(name)) continue;
    mismatches.extra(name, stored.info->shape);
  }
  mismatches.throw_if_any(folder_);
}

void FolderReader::read(const ParamSpec& spec, const Box& box, const at::Tensor& into) {
  for (const FileTensor& part : located_.at(spec.name).parts) {
    if (intersection(part.box, box).elements() == 0) continue;
    copy_overlap(*stored_.at(part.name).file, part.name, part.box, box, into);
  }
}

at::ScalarType FolderReader::dtype(const ParamSpec& spec) const {
  const std::vector<FileTensor>& parts = located_.at(spec.name).parts;
  at::ScalarType widest = stored_.at(parts.front().name).info->dtype;
  for (const FileTensor& part : parts) {
    widest = at::promoteTypes(widest, stored_.at(part.name).info->dtype);
  }
  return widest;
}

void FolderReader::require_equal_copies(const ParamSpec& spec) {
  const Located& located = located_.at(spec.name);
  for (const FileTensor& copy : located.copies) {
    for (const Box& chunk : row_chunks(spec.whole())) {
      const at::Tensor pair =
          at::empty({2, chunk.rows.size(), chunk.columns.size()}, master_dtype(spec));
      read(spec, chunk, pair[0]);
      copy_overlap(*stored_.at(copy.name).file, copy.name, copy.box, chunk, pair[1]);
      if (at::equal(pair[0], pair[1])) continue;
      throw InputError(
          "in {}, '{}' differs from '{}', but the model keeps one tensor for both; if they were "
          "trained apart, untie them (for a head: `model.config.tie_word_embeddings=false`)",
          folder_.string(), copy.name, located.parts.front().name);
    }
  }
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

}  // namespace lockstep
