#include "weights/folder_writer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "formats/safetensors.h"
#include "weights/folder.h"

namespace lockstep {
namespace {

std::vector<FileTensor> written_tensors(const ParamSpec& spec, const NameMap& names) {
  const NameRule rule = rule_of(spec, names);
  std::vector<FileTensor> tensors = file_tensors(spec, rule.spellings.front());
  for (const std::string& copy : rule.written_copies) tensors.push_back(whole_tensor(spec, copy));
  return tensors;
}

}  // namespace

FolderWriter::FolderWriter(const Declarations& model, const ModelFiles& files, int64_t shard_bytes)
    : files_(files), shards_(1) {
  for (const ParamSpec& spec : model.params) {
    for (FileTensor& tensor : written_tensors(spec, files.names)) {
      add({.spec = &spec, .tensor = std::move(tensor), .dtype = files.dtype(spec)}, shard_bytes);
    }
  }
  for (const CarriedTensor& carried : files.carried) {
    const auto& [name, dtype, shape] = carried.info;
    add({.tensor = {name, shape}, .dtype = dtype, .carried = &carried}, shard_bytes);
  }
  // With the widest dtypes first every tensor is aligned, and can be used where it is mapped.
  for (std::vector<Entry>& shard : shards_) {
    std::ranges::stable_sort(shard, std::greater(),
                             [](const Entry& entry) { return c10::elementSize(entry.dtype); });
  }
}

void FolderWriter::add(Entry entry, int64_t shard_bytes) {
  const int64_t bytes = c10::multiply_integers(entry.tensor.shape) *
                        static_cast<int64_t>(c10::elementSize(entry.dtype));
  if (last_shard_bytes_ > 0 && last_shard_bytes_ + bytes > shard_bytes) {
    shards_.emplace_back();
    last_shard_bytes_ = 0;
  }
  shards_.back().push_back(std::move(entry));
  last_shard_bytes_ += bytes;
  total_bytes_ += bytes;
}

std::string FolderWriter::shard_name(int64_t index) const {
  if (weight_files() == 1) return std::string(kWeightsFile);
  return fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, weight_files());
}

void FolderWriter::write_weights(const Path& folder, int64_t index, WeightReader& reader) const {
  std::vector<TensorInfo> header;
  for (const Entry& entry : shards_[index]) {
    header.push_back(
        {.name = entry.tensor.name, .dtype = entry.dtype, .shape = entry.tensor.shape});
  }
  SafetensorsWriter writer(folder / shard_name(index), std::move(header));
  for (const Entry& entry : shards_[index]) {
    if (entry.carried != nullptr) {
      writer.append(entry.carried->read());
      continue;
    }
    for (const Box& chunk : row_chunks(entry.tensor.box)) {
      const at::Tensor values = at::empty({chunk.rows.size(), chunk.columns.size()}, entry.dtype);
      reader.read(*entry.spec, chunk, values);
      writer.append(values);
    }
  }
  writer.finish();
}

void FolderWriter::write_texts(const Path& folder) const {
  for (const auto& [name, text] : model_texts(files_.config, files_.companions)) {
    write_atomically(folder / name, text);
  }
  if (weight_files() == 1) return;
  nlohmann::json index = {{"metadata", {{"total_size", total_bytes_}}}};
  for (int64_t shard = 0; shard < weight_files(); ++shard) {
    for (const Entry& entry : shards_[shard]) {
      index["weight_map"][entry.tensor.name] = shard_name(shard);
    }
  }
  write_atomically(folder / kIndexFile, index.dump(2) + "\n");
}

}  // namespace lockstep
