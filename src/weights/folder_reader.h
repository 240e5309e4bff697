#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "plan/declarations.h"
#include "weights/carried.h"
#include "weights/file_tensors.h"
#include "weights/name_map.h"
#include "weights/reader.h"

namespace lockstep {

/// The weights of a Hugging Face folder, in whichever spelling it uses.
class FolderReader final : public WeightReader {
 public:
  /// Reads only headers. Throws InputError unless every tensor has a place in the model or is
  /// carried, and every place has a tensor.
  FolderReader(Path folder, const Declarations& model, const NameMap& names);

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override;

  /// Of parts in different dtypes, one that holds them all.
  at::ScalarType dtype(const ParamSpec& spec) const;

  /// Throws InputError if a tensor that should repeat the parameter differs from it.
  void require_equal_copies(const ParamSpec& spec);

  /// They outlive the reader.
  const Carried& carried() const { return carried_; }

 private:
  struct Stored {
    const SafetensorsFile* file = nullptr;
    const TensorInfo* info = nullptr;
  };
  struct Located {
    std::vector<FileTensor> parts;
    std::vector<FileTensor> copies;  ///< Those that are there.
  };

  void open_file(const Path& path);
  void open_shards();
  void take_carried(const NameMap& names);
  Located locate(const ParamSpec& spec, const NameRule& rule) const;
  void refuse_quantised(const Declarations& model) const;
  void require_fit(const Declarations& model) const;

  Path folder_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Stored> stored_;    ///< By the files' name.
  std::map<std::string, Located> located_;  ///< By our name.
  Carried carried_;                         ///< These are not in `stored_`.
};

/// The names of a folder's tensors, from its index or its one file.
std::set<std::string> tensor_names(const Path& folder);

}  // namespace lockstep
