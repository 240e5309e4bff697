#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "comm/group.h"
#include "formats/safetensors.h"
#include "weights/manifest.h"
#include "weights/name_map.h"

// Tensors of a model's files that no parameter holds, such as a vision tower. They never reach the
// store or a device, and leave as they came.

namespace lockstep {

struct CarriedTensor {
  TensorInfo info;  ///< Under the name that is written.
  /// Its elements, which are valid while this object lives.
  std::function<at::Tensor()> read;
};

/// In order of name.
using Carried = std::vector<CarriedTensor>;

/// The name under which a file's tensor is written, if the family carries it.
std::optional<std::string> carried_name(const NameMap& names, const std::string& stored_name);

/// A safetensors file that is opened when a tensor is first read. Threads may share it.
class CarriedFile : public std::enable_shared_from_this<CarriedFile> {
 public:
  /// `listed` is its entry in a checkpoint's manifest, against which it is then verified.
  explicit CarriedFile(Path path, std::optional<SavedFile> listed = std::nullopt);

  CarriedTensor carry(const TensorInfo& stored, std::string written_name);

 private:
  at::Tensor read(const std::string& name);

  Path path_;
  std::optional<SavedFile> listed_;
  std::mutex mutex_;
  std::optional<SafetensorsFile> file_;
};

/// Puts them in order. Throws InputError if two have one name.
Carried in_order(Carried tensors, const Path& source);

/// Quantised ones stay so, beside weights that are no longer.
void warn_of_quantised(const Carried& tensors, const Origin& source, Findings& findings);

/// Copies the tensors that this rank saves into host memory, because their files may be gone before
/// the run ends. The others can no longer be read.
void hold_own_share(Carried& tensors, const Group& world);

/// Saves them in the file of that rank, unless there are none.
std::optional<SavedFile> write_carried(const Path& folder, const Carried& tensors, int rank);

/// Saves this rank's share, if it has one, in a file of its own.
std::optional<SavedFile> write_own_share(const Path& folder, const Carried& tensors,
                                         const Group& world);

/// What all ranks saved in a folder that has these files. It reads only headers.
Carried saved_carried(const Path& folder, const std::vector<SavedFile>& files);

}  // namespace lockstep
