#include "formats/dist_metadata.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"
#include "formats/pickle.h"
#include "formats/pickle_writer.h"
#include "formats/torch_archive.h"

namespace lockstep {
namespace {

/// By key and offsets. An object has no offsets.
using ArchivePlaces = std::map<std::pair<std::string_view, std::vector<int64_t>>, ArchivePlace>;

bool is_given(const std::optional<PickleValue>& value) {
  return value && value->kind() != PickleValue::Kind::none;
}

ArchivePlaces read_places(const PickleValue& storage_data) {
  ArchivePlaces places;
  for (const auto& [index, info] : storage_data.pairs()) {
    const std::string_view key = index.at("fqn").text();
    const std::optional<PickleValue> transforms = info.find("transform_descriptors");
    if (is_given(transforms) && !transforms->items().empty()) {
      throw InputError("'{}' is compressed or encrypted; save it without extensions", key);
    }
    const std::optional<PickleValue> offsets = index.find("offset");
    places[{key, is_given(offsets) ? offsets->sizes() : std::vector<int64_t>()}] = {
        .file = std::string(info.at("relative_path").text()),
        .offset = info.at("offset").integer(),
        .length = info.at("length").integer()};
  }
  return places;
}

const ArchivePlace& place_of(const ArchivePlaces& places, std::string_view key,
                             const std::vector<int64_t>& offsets) {
  const auto found = places.find({key, offsets});
  if (found != places.end()) return found->second;
  throw InputError("it names no file for '{}' at {}", key, offsets);
}

DistTensor read_dist_tensor(std::string_view key, const PickleValue& fields,
                            const ArchivePlaces& places) {
  const PickleValue properties = fields.at("properties").state();
  const PickleValue dtype =
      properties.kind() == PickleValue::Kind::dict ? properties.at("dtype") : properties.item(0);
  DistTensor tensor{.dtype = dtype_from_torch_name(dtype.name()),
                    .shape = fields.at("size").sizes()};
  checked_elements(tensor.shape);
  for (const PickleValue& listed : fields.at("chunks").items()) {
    DistChunk chunk{.offsets = listed.at("offsets").sizes(), .sizes = listed.at("sizes").sizes()};
    if (checked_elements(chunk.sizes) == 0) continue;
    chunk.place = place_of(places, key, chunk.offsets);
    tensor.chunks.push_back(std::move(chunk));
  }
  return tensor;
}

using Attributes = std::initializer_list<std::pair<std::string_view, pickled::Value>>;

pickled::Value dist_object(std::string_view type, Attributes attributes) {
  pickled::Entries entries;
  for (const auto& [name, value] : attributes) entries.emplace_back(pickled::text(name), value);
  return pickled::object(fmt::format("torch.distributed.checkpoint.{}", type),
                         pickled::dict(entries));
}

pickled::Value pickled_size(const std::vector<int64_t>& sizes) {
  return pickled::call("torch.Size", {pickled::integers(sizes)});
}

std::pair<pickled::Value, pickled::Value> pickled_place(std::string_view key,
                                                        const pickled::Value& offsets,
                                                        const ArchivePlace& place) {
  return {
      dist_object("metadata.MetadataIndex",
                  {{"fqn", pickled::text(key)}, {"offset", offsets}, {"index", pickled::none()}}),
      dist_object("filesystem._StorageInfo", {{"relative_path", pickled::text(place.file)},
                                              {"offset", pickled::integer(place.offset)},
                                              {"length", pickled::integer(place.length)}})};
}

pickled::Value pickled_description(const DistTensor& tensor) {
  // Dtype, layout, requires_grad, memory format (0 is contiguous), pin_memory.
  const pickled::Value properties = pickled::tuple(
      {pickled::global(torch_name(tensor.dtype)),
       pickled::call("torch.serialization._get_layout", {pickled::text("torch.strided")}),
       pickled::flag(false),
       pickled::call("torch.distributed.checkpoint.metadata._MEM_FORMAT_ENCODING",
                     {pickled::integer(0)}),
       pickled::flag(false)});
  std::vector<pickled::Value> chunks;
  chunks.reserve(tensor.chunks.size());
  for (const DistChunk& chunk : tensor.chunks) {
    chunks.push_back(dist_object(
        "metadata.ChunkStorageMetadata",
        {{"offsets", pickled_size(chunk.offsets)}, {"sizes", pickled_size(chunk.sizes)}}));
  }
  return dist_object(
      "metadata.TensorStorageMetadata",
      {{"properties",
        pickled::object("torch.distributed.checkpoint.metadata.TensorProperties", properties)},
       {"size", pickled_size(tensor.shape)},
       {"chunks", pickled::list(chunks)}});
}

}  // namespace

DistMetadata parse_dist_metadata(std::span<const std::byte> bytes) {
  const Pickle pickle(bytes);
  const ArchivePlaces places = read_places(pickle.root().at("storage_data"));
  DistMetadata metadata;
  for (const auto& [key, fields] : pickle.root().at("state_dict_metadata").entries()) {
    if (fields.name().ends_with(".BytesStorageMetadata")) {
      metadata.objects[std::string(key)] = place_of(places, key, {});
    } else {
      metadata.tensors[std::string(key)] = read_dist_tensor(key, fields, places);
    }
  }
  return metadata;
}

std::string dump_dist_metadata(const DistMetadata& metadata) {
  pickled::Entries descriptions;
  pickled::Entries places;
  for (const auto& [key, tensor] : metadata.tensors) {
    descriptions.emplace_back(pickled::text(key), pickled_description(tensor));
    for (const DistChunk& chunk : tensor.chunks) {
      places.push_back(pickled_place(key, pickled_size(chunk.offsets), chunk.place));
    }
  }
  for (const auto& [key, place] : metadata.objects) {
    descriptions.emplace_back(pickled::text(key), dist_object("metadata.BytesStorageMetadata", {}));
    places.push_back(pickled_place(key, pickled::none(), place));
  }
  return pickled::dump(
      dist_object("metadata.Metadata", {{"state_dict_metadata", pickled::dict(descriptions)},
                                        {"planner_data", pickled::none()},
                                        {"storage_data", pickled::dict(places)},
                                        {"storage_meta", pickled::none()},
                                        {"version", pickled::text("1.0.0")}}));
}

}  // namespace lockstep
