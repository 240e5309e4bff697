#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "formats/dist_metadata.h"
#include "weights/folder.h"
#include "weights/megatron/formats.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

DistMetadata read_dist_metadata(const Path& iteration) {
  const Path path = iteration / kDistMetadataFile;
  if (!std::filesystem::exists(path)) {
    throw InputError(
        "{} lacks the hidden file {}, so its save did not finish or a copy passed over the file; "
        "copy the folder itself, or name an earlier iteration",
        iteration.string(), kDistMetadataFile);
  }
  const MappedFile file(path);
  return while_reading(path, [&] { return parse_dist_metadata(file.bytes()); });
}

std::span<const std::byte> archive_at(const MappedFile& file, const ArchivePlace& place) {
  const int64_t size = std::ssize(file.bytes());
  if (place.offset >= 0 && place.length >= 0 && place.length <= size - place.offset) {
    return file.bytes().subspan(place.offset, place.length);
  }
  throw InputError("{} is truncated: it has {} bytes, but {} puts {} at offset {}; copy it again",
                   file.path().string(), size, kDistMetadataFile, place.length, place.offset);
}

Json dist_args(const Path& iteration, const DistMetadata& metadata) {
  const auto common = metadata.objects.find(std::string(kCommonStateKey));
  if (common == metadata.objects.end()) return Json::object();
  const MappedFile file(path_inside(iteration, common->second.file, kDistMetadataFile));
  const std::span<const std::byte> archive = archive_at(file, common->second);
  return while_reading(file.path(), [&] { return args_in(TorchArchive(archive).root().item(0)); });
}

/// Before version 0.20 they have a file of their own.
std::optional<Json> common_file_args(const Path& iteration) {
  if (!std::filesystem::exists(iteration / kCommonFile)) return std::nullopt;
  const MappedFile file(iteration / kCommonFile);
  return while_reading(file.path(), [&] { return args_in(TorchArchive(file.bytes()).root()); });
}

/// By their names in the metadata.
std::map<std::string, const MappedFile*> map_dist_files(const Path& iteration,
                                                        const DistMetadata& metadata,
                                                        std::deque<MappedFile>& files) {
  std::set<std::string> names;
  for (const auto& [key, place] : metadata.objects) names.insert(place.file);
  for (const auto& [key, tensor] : metadata.tensors) {
    for (const DistChunk& chunk : tensor.chunks) names.insert(chunk.place.file);
  }
  std::map<std::string, const MappedFile*> mapped;
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    const Path path = path_inside(iteration, name, kDistMetadataFile);
    if (std::filesystem::exists(path)) {
      mapped[name] = &files.emplace_back(path);
    } else {
      missing.push_back(name);
    }
  }
  if (missing.empty()) return mapped;
  throw InputError("{} lists files that are not there:{}\nCopy the checkpoint again",
                   (iteration / kDistMetadataFile).string(), list_some("missing files", missing));
}

void require_chunks_fill(const Path& iteration, const std::string& key, const DistTensor& tensor) {
  int64_t unfilled = checked_elements(tensor.shape);
  bool fits = true;
  for (const DistChunk& chunk : tensor.chunks) {
    fits = fits && chunk.offsets.size() == tensor.shape.size() &&
           chunk.sizes.size() == tensor.shape.size() && unfilled > 0;
    for (size_t axis = 0; fits && axis < tensor.shape.size(); ++axis) {
      fits = chunk.offsets[axis] <= tensor.shape[axis] - chunk.sizes[axis];
    }
    if (fits) unfilled -= checked_elements(chunk.sizes);
  }
  if (fits && unfilled == 0) return;
  throw InputError("{} is damaged: the {} chunks of '{}' do not make up its shape {}",
                   (iteration / kDistMetadataFile).string(), tensor.chunks.size(), key,
                   tensor.shape);
}

/// Any layout can read these files, and they record the one that wrote them only in `args`.
Json known_dist_layout(const MegatronFiles& files) {
  Json layout = Json::object();
  for (const auto& [key, entry] : files.tensors) {
    if (key.ends_with("word_embeddings.weight")) layout["tensor"] = entry.shards.size();
  }
  for (const auto& [ours, theirs] : {std::pair{"tensor", "tensor_model_parallel_size"},
                                     {"pipeline", "pipeline_model_parallel_size"},
                                     {"chunks", "virtual_pipeline_model_parallel_size"},
                                     {"expert", "expert_model_parallel_size"}}) {
    if (files.args.contains(theirs)) layout[ours] = files.args[theirs];
  }
  return layout;
}

}  // namespace

bool has_dist_files(const Path& folder) {
  const auto is_theirs = [](const Path& file) {
    return file.filename() == kDistMetadataFile || file.extension() == ".distcp";
  };
  return std::ranges::any_of(std::filesystem::directory_iterator(folder), is_theirs);
}

Json read_dist_args(const Path& iteration) {
  if (std::optional<Json> args = common_file_args(iteration)) return std::move(*args);
  return dist_args(iteration, read_dist_metadata(iteration));
}

MegatronFiles open_dist(const Path& iteration) {
  const DistMetadata metadata = read_dist_metadata(iteration);
  MegatronFiles files{.format = MegatronFormat::torch_dist,
                      .entries = std::ssize(metadata.tensors) + std::ssize(metadata.objects)};
  const auto mapped = map_dist_files(iteration, metadata, files.files);
  const std::optional<Json> common = common_file_args(iteration);
  files.args = common ? *common : dist_args(iteration, metadata);

  for (const auto& [key, place] : metadata.objects) {
    archive_at(*mapped.at(place.file), place);
    ++files.left_out[left_out_as(key).value_or(kRunState)];
  }
  for (const auto& [key, tensor] : metadata.tensors) {
    MegatronEntry entry{.dtype = tensor.dtype, .shape = tensor.shape};
    for (const DistChunk& chunk : tensor.chunks) {
      const MappedFile* file = mapped.at(chunk.place.file);
      entry.shards.push_back({.file = file,
                              .dtype = tensor.dtype,
                              .shape = chunk.sizes,
                              .offsets = chunk.offsets,
                              .archive = archive_at(*file, chunk.place)});
    }
    if (const std::optional<std::string> kind = left_out_as(key)) {
      ++files.left_out[*kind];
    } else {
      require_chunks_fill(iteration, key, tensor);
      files.tensors[key] = std::move(entry);
    }
  }
  files.known_layout = known_dist_layout(files);
  return files;
}

}  // namespace lockstep
