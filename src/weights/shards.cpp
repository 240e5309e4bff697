#include "weights/shards.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "base/uncached_file.h"
#include "formats/safetensors_header.h"
#include "parallel/consensus.h"

namespace lockstep {
namespace {

std::string shard_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

std::string tensor_name(const std::string& param, std::string_view slot, const Box& box) {
  return fmt::format("{}/{}[{}:{},{}:{}]", param, slot, box.rows.begin, box.rows.end,
                     box.columns.begin, box.columns.end);
}

/// Returns once the file is on the disk. A rank that owns nothing writes none.
std::optional<SavedFile> write_shard(const Path& folder, int rank,
                                     const std::vector<OwnedTensor>& tensors) {
  if (tensors.empty()) return std::nullopt;
  std::vector<TensorInfo> header;
  header.reserve(tensors.size());
  for (const auto& [name, values] : tensors) {
    header.push_back({.name = name, .dtype = values.scalar_type(), .shape = values.sizes().vec()});
  }
  SavedFile file{.name = shard_name(rank)};
  const std::string start = safetensors_header(folder / file.name, header);
  // An asynchronous save shares the cores with training.
  UncachedFile output(folder / file.name);
  RunningChecksum sum;
  const auto write = [&](std::span<const std::byte> bytes) {
    output.write(bytes);
    sum.add(bytes);
    file.bytes += std::ssize(bytes);
  };
  write(std::as_bytes(std::span(start)));
  for (const OwnedTensor& tensor : tensors) {
    const at::Tensor values = tensor.values.cpu().contiguous();
    write({static_cast<const std::byte*>(values.const_data_ptr()), values.nbytes()});
  }
  output.finish();
  file.checksum = sum.value();
  return file;
}

}  // namespace

std::vector<OwnedTensor> owned_tensors(const Plan& plan, const std::vector<StateTensor>& state) {
  std::vector<OwnedTensor> owned;
  for (const auto& [shard, slot, tensor] : state) {
    if (plan.param(shard->id).kind == ParamKind::borrowed) continue;
    for (const HeldBox& held : shard->holding.boxes) {
      if (!held.is_owned) continue;
      owned.push_back({.name = tensor_name(plan.param(shard->id).name, slot, held.box),
                       .values = rows_of(tensor, held)});
    }
  }
  // With the widest dtypes first every tensor is aligned, and can be read where it is mapped.
  std::ranges::stable_sort(owned, std::greater(),
                           [](const OwnedTensor& tensor) { return tensor.values.element_size(); });
  return owned;
}

SavedFile write_whole_shard(const Path& folder, const Declarations& model, WeightReader& reader) {
  std::vector<ParamSpec> params = model.params;
  std::ranges::stable_sort(params, std::greater(), [](const ParamSpec& spec) {
    return c10::elementSize(master_dtype(spec));
  });
  std::vector<TensorInfo> header;
  header.reserve(params.size());
  for (const ParamSpec& spec : params) {
    header.push_back({.name = tensor_name(spec.name, kWeightSlot, spec.whole()),
                      .dtype = master_dtype(spec),
                      .shape = {spec.rows(), spec.columns()}});
  }
  SavedFile file{.name = shard_name(0)};
  SafetensorsWriter writer(folder / file.name, std::move(header));
  for (const ParamSpec& spec : params) {
    for (const Box& chunk : row_chunks(spec.whole())) {
      const at::Tensor values = at::empty({chunk.rows.size(), spec.columns()}, master_dtype(spec));
      reader.read(spec, chunk, values);
      writer.append(values);
    }
  }
  file.checksum = writer.finish();
  file.bytes = static_cast<int64_t>(std::filesystem::file_size(folder / file.name));
  return file;
}

std::vector<SavedFile> write_rank_files(const Path& folder, const Group& world,
                                        const std::vector<OwnedTensor>& tensors,
                                        const Carried& carried) {
  std::vector<SavedFile> files;
  if (auto file = write_shard(folder, world.rank(), tensors)) files.push_back(std::move(*file));
  if (auto file = write_own_share(folder, carried, world)) files.push_back(std::move(*file));
  return files;
}

std::vector<SavedFile> gather_files(const Groups& groups, const std::vector<SavedFile>& own) {
  Json report = Json::array();
  for (const SavedFile& file : own) {
    report.push_back(Json::array({file.name, file.bytes, file.checksum}));
  }
  std::vector<SavedFile> files;
  for (const std::string& text : gather_texts(groups, Axis::world, report.dump(), "saved files")) {
    for (const Json& fields : Json::parse(text)) {
      files.push_back({.name = fields[0], .bytes = fields[1], .checksum = fields[2]});
    }
  }
  return files;
}

std::vector<SavedParam> saved_boxes(const Plan& plan) {
  std::vector<SavedParam> params;
  params.reserve(plan.model.params.size());
  for (const ParamSpec& spec : plan.model.params) {
    params.push_back({.name = spec.name, .shape = spec.shape});
  }
  for (int rank = 0; rank < plan.mesh.size(Axis::world); ++rank) {
    for (const ParamId id : plan.params_of(plan.mesh.index(Axis::pipeline, rank))) {
      for (const HeldBox& held : plan.holding(id, rank).boxes) {
        if (held.is_owned) params[id].boxes.push_back({rank, held.box});
      }
    }
  }
  return params;
}

ShardReader::ShardReader(Path folder, const std::vector<SavedParam>& params,
                         std::vector<SavedFile> to_verify)
    : folder_(std::move(folder)), to_verify_(std::move(to_verify)) {
  for (const SavedParam& param : params) params_[param.name] = &param;
}

void ShardReader::read_slot(const ParamSpec& spec, std::string_view slot, const Box& box,
                            const at::Tensor& into) {
  int64_t filled = 0;
  for (const auto& [rank, stored] : saved(spec).boxes) {
    const int64_t overlap = intersection(stored, box).elements();
    if (overlap == 0) continue;
    copy_overlap(file_of(rank), tensor_name(spec.name, slot, stored), stored, box, into);
    filled += overlap;
  }
  if (filled != box.elements()) {
    throw damaged_checkpoint(folder_, fmt::format("its boxes do not cover {} once", spec.name));
  }
}

const SafetensorsFile& ShardReader::file_of(int rank) {
  if (const auto open = files_.find(rank); open != files_.end()) return open->second;
  const std::string name = shard_name(rank);
  const auto listed = std::ranges::find(to_verify_, name, &SavedFile::name);
  if (listed != to_verify_.end()) require_intact(folder_, *listed);
  return files_.try_emplace(rank, folder_ / name).first->second;
}

}  // namespace lockstep
