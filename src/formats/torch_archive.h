#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/pickle.h"
#include "formats/pickle_writer.h"
#include "formats/zip.h"
#include "plan/range.h"

// What `torch.save` writes: a zip archive with a pickle, and a member for each tensor's storage.

namespace lockstep {

/// From a name such as "torch.bfloat16". Throws InputError.
at::ScalarType dtype_from_torch_name(const std::string& name);
std::string torch_name(at::ScalarType dtype);

/// The product of the sizes. Throws InputError if no tensor could be that large.
int64_t checked_elements(const std::vector<int64_t>& shape);

/// A tensor whose elements all lie inside its storage.
struct ArchivedTensor {
  at::ScalarType dtype = at::kFloat;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  ZipMember storage;

  /// Copies a box of the matrix that its elements make in rows of `width`. `into` has the box's
  /// shape, with any dtype, strides and device.
  void read(int64_t width, const Box& box, const at::Tensor& into) const;
};

bool is_pickled_tensor(const PickleValue& value);

/// Reads the pickle and no storage. `bytes` must outlive it and its tensors. Throws InputError.
class TorchArchive {
 public:
  explicit TorchArchive(std::span<const std::byte> bytes);

  PickleValue root() const { return pickle_.root(); }
  ArchivedTensor tensor(const PickleValue& value) const;

  /// Without the archive's own folder in their names.
  const std::map<std::string, ZipMember>& members() const { return members_; }

 private:
  std::map<std::string, ZipMember> members_;
  Pickle pickle_;
};

/// A contiguous tensor that fills the archive's storage of that number.
pickled::Value pickled_tensor(int64_t storage, at::ScalarType dtype,
                              const std::vector<int64_t>& shape);

/// Streams an archive to the end of a file: the pickle, and then storages 0, 1 and so on.
class TorchArchiveWriter {
 public:
  TorchArchiveWriter(OutputFile& file, const pickled::Value& root);

  void begin_storage();
  /// They must be contiguous, and on the CPU.
  void append(const at::Tensor& next_elements);

  /// Returns the archive's length. The file is not synced.
  int64_t finish() { return zip_.finish(); }

 private:
  void write_member(std::string_view name, std::string_view content);

  ZipWriter zip_;
  int64_t storages_ = 0;
};

}  // namespace lockstep
