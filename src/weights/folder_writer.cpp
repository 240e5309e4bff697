#include "weights/folder_writer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "formats/quantised.h"
#include "formats/safetensors.h"
#include "plan/degrees.h"
#include "weights/folder.h"

namespace lockstep {
namespace {

std::vector<FileTensor> written_tensors(const ParamSpec& spec, const NameMap& names) {
  const NameRule rule = rule_of(spec, names);
  std::vector<FileTensor> tensors = file_tensors(spec, rule.spellings.front());
  for (const std::string& copy : rule.written_copies) tensors.push_back(whole_tensor(spec, copy));
  return tensors;
}

FileTensor fp8_scales_of(const FileTensor& weight) {
  const BlockSize block;
  return {.name = weight.name + "_scale_inv",
          .shape = {divide_up(weight.box.rows.size(), block.rows),
                    divide_up(weight.box.columns.size(), block.columns)},
          .box = weight.box};
}

/// Runs of rows that start at the top of a block.
std::vector<Box> fp8_bands(const Box& box) {
  const int64_t block_rows = BlockSize().rows;
  const int64_t rows = round_up(row_chunks(box).front().rows.size(), block_rows);
  std::vector<Box> bands;
  for (int64_t top = box.rows.begin; top < box.rows.end; top += rows) {
    bands.push_back({{top, std::min(top + rows, box.rows.end)}, box.columns});
  }
  return bands;
}

}  // namespace

FolderWriter::FolderWriter(const Declarations& model, const ModelFiles& files, int64_t shard_bytes)
    : files_(files), shards_(1) {
  for (const ParamSpec& spec : model.params) {
    if (spec.kind == ParamKind::borrowed) continue;
    for (FileTensor& tensor : written_tensors(spec, files.names)) {
      if (files.dtype(spec) == at::kFloat8_e4m3fn) {
        add({.spec = &spec, .tensor = fp8_scales_of(tensor), .is_scales = true}, shard_bytes);
      }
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
  // Loaders that read one file at a time need a weight in the same file as its scales.
  const bool follows_scales = last_shard_bytes_ > 0 && shards_.back().back().is_scales;
  if (last_shard_bytes_ > 0 && !follows_scales && last_shard_bytes_ + bytes > shard_bytes) {
    shards_.emplace_back();
    last_shard_bytes_ = 0;
  }
  shards_.back().push_back(std::move(entry));
  last_shard_bytes_ += bytes;
  total_bytes_ += bytes;
}

int64_t FolderWriter::elements_to_read() const {
  int64_t elements = 0;
  for (const std::vector<Entry>& shard : shards_) {
    for (const Entry& entry : shard) elements += entry.tensor.box.elements();
  }
  return elements;
}

void FolderWriter::write_entry(const Entry& entry, WeightReader& reader,
                               SafetensorsWriter& writer) {
  if (entry.carried != nullptr) return writer.append(entry.carried->read());
  const auto read = [&](const Box& box, at::ScalarType dtype) {
    at::Tensor values = at::empty({box.rows.size(), box.columns.size()}, dtype);
    reader.read(*entry.spec, box, values);
    return values;
  };
  if (!entry.is_scales && entry.dtype != at::kFloat8_e4m3fn) {
    for (const Box& chunk : row_chunks(entry.tensor.box)) writer.append(read(chunk, entry.dtype));
    return;
  }
  for (const Box& band : fp8_bands(entry.tensor.box)) {
    const at::Tensor values = read(band, at::kFloat);
    const at::Tensor piece =
        entry.is_scales ? block_fp8_scales(values, {}) : block_fp8_codes(values, {});
    if (entry.is_scales && !piece.isfinite().all().item<bool>()) {
      throw Error("{} has an infinity or a NaN, which block FP8 cannot hold; use a wider dtype",
                  entry.spec->name);
    }
    writer.append(piece);
  }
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
  for (const Entry& entry : shards_[index]) write_entry(entry, reader, writer);
  writer.finish();
}

void FolderWriter::write_texts(const Path& folder) const {
  for (const auto& [name, text] : model_texts(files_.config, files_.companions)) {
    write_atomically(folder / name, text);
  }
  if (weight_files() > 1) write_atomically(folder / kIndexFile, index_text());
}

std::string FolderWriter::index_text() const {
  nlohmann::json index = {{"metadata", {{"total_size", total_bytes_}}}};
  for (int64_t shard = 0; shard < weight_files(); ++shard) {
    for (const Entry& entry : shards_[shard]) {
      index["weight_map"][entry.tensor.name] = shard_name(shard);
    }
  }
  return index.dump(2) + "\n";
}

}  // namespace lockstep
