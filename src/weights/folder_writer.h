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

  /// A tensor larger than `shard_bytes` gets a file to itself.
  FolderWriter(const Declarations& model, const ModelFiles& files,
               int64_t shard_bytes = kShardBytes);

  int64_t weight_files() const { return std::ssize(shards_); }

  /// Streams one of them, a few megabytes at a time.
  void write_weights(const Path& folder, int64_t index, WeightReader& reader) const;

  /// config.json, the companion files and, with several weight files, their index.
  void write_texts(const Path& folder) const;

 private:
  struct Entry {
    const ParamSpec* spec = nullptr;
    FileTensor tensor;
    at::ScalarType dtype = at::kFloat;
    const CarriedTensor* carried = nullptr;  ///< Set instead of `spec`.
  };

  void add(Entry entry, int64_t shard_bytes);
  std::string shard_name(int64_t index) const;

  const ModelFiles& files_;
  std::vector<std::vector<Entry>> shards_;
  int64_t last_shard_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

}  // namespace lockstep
