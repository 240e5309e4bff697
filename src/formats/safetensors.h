#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/checksum.h"
#include "base/files.h"

namespace lockstep {

struct TensorInfo {
  std::string name;
  at::ScalarType dtype = at::kFloat;
  std::vector<int64_t> shape;  ///< As ATen sees it: one element of F4 is a pair of values.

  bool operator==(const TensorInfo&) const = default;
};

/// The dtype in safetensors' spelling, such as "BF16". Throws Error if the format lacks it.
std::string_view dtype_name(at::ScalarType dtype);

/// The reverse. Throws InputError with the names that are known.
at::ScalarType dtype_from_name(std::string_view name);

/// A memory-mapped safetensors file. Opening it checks the whole header and reads no tensor.
class SafetensorsFile {
 public:
  /// Throws InputError with the path and what is wrong.
  explicit SafetensorsFile(Path path);

  const Path& path() const { return file_.path(); }

  /// In the order of their data.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }

  /// A read-only tensor that is valid while this object lives. It is the file's own memory, unless
  /// the data is not aligned for its dtype.
  at::Tensor view(const std::string& name) const;

  /// Drops the pages read so far from the resident set; views stay valid.
  void release_pages() const { file_.release_pages(); }

 private:
  struct Location {
    size_t index = 0;
    std::span<const std::byte> bytes;
  };

  void read_header();

  MappedFile file_;
  std::vector<TensorInfo> tensors_;
  std::unordered_map<std::string, Location> locations_;
};

/// Streams a safetensors file, so that no more than one piece of one tensor need be in memory.
class SafetensorsWriter {
 public:
  /// Writes the header. The tensors must follow in this order.
  SafetensorsWriter(Path path, std::vector<TensorInfo> tensors);

  /// The next elements, in row-major order, of the first tensor that is not complete. A piece may
  /// have any shape, strides and device, but has that tensor's dtype and does not pass its end.
  /// Empty pieces and empty tensors may be given or left out.
  void append(const at::Tensor& next_elements);

  /// Checks that every element came, syncs, and returns the checksum of the whole file.
  uint64_t finish();

 private:
  void write(std::span<const std::byte> bytes);
  void skip_complete_tensors();

  Path path_;
  std::vector<TensorInfo> tensors_;
  std::string header_;  ///< Made before the file is opened, so a refused list destroys nothing.
  OutputFile file_;
  RunningChecksum checksum_;
  size_t current_ = 0;
  int64_t elements_written_ = 0;  ///< Of the current tensor.
};

}  // namespace lockstep
