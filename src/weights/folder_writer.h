#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "plan/declarations.h"
#include "weights/file_tensors.h"
#include "weights/model_files.h"
#include "weights/reader.h"

namespace lockstep {

/// Writes the files of a Hugging Face folder, each on its own, so that ranks can share them out.
class FolderWriter {
 public:
  static constexpr int64_t kShardBytes = 5'000'000'000;

  /// A tensor larger than `shard_bytes` gets a file to itself. A matrix whose dtype is E4M3 is
  /// written as block FP8, with its scales.
  FolderWriter(const Declarations& model, const ModelFiles& files,
               int64_t shard_bytes = kShardBytes);

  int64_t weight_files() const { return std::ssize(shards_); }

  int64_t bytes() const { return total_bytes_; }
  /// How many the files together ask of the reader.
  int64_t elements_to_read() const;

  /// Streams one of them, a few megabytes at a time.
  void write_weights(const Path& folder, int64_t index, WeightReader& reader) const;

  /// The text of the index, which says in which file each tensor lies.
  std::string index_text() const;

  /// config.json, the companion files and, with several weight files, their index.
  void write_texts(const Path& folder) const;

 private:
  struct Entry {
    const ParamSpec* spec = nullptr;
    FileTensor tensor;
    at::ScalarType dtype = at::kFloat;
    const CarriedTensor* carried = nullptr;  ///< Set instead of `spec`.
    bool is_scales = false;                  ///< Those of the tensor's box.
  };

  void add(Entry entry, int64_t shard_bytes);
  static void write_entry(const Entry& entry, WeightReader& reader, SafetensorsWriter& writer);
  std::string shard_name(int64_t index) const;

  const ModelFiles& files_;
  std::vector<std::vector<Entry>> shards_;
  int64_t last_shard_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

}  // namespace lockstep
