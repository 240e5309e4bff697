#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "plan/declarations.h"
#include "weights/carried.h"
#include "weights/file_tensors.h"
#include "weights/folder_files.h"
#include "weights/name_map.h"
#include "weights/stored_weights.h"

namespace lockstep {

/// The weights of a Hugging Face folder, in whichever spelling it uses, quantised or not.
class FolderReader final : public StoredWeights {
 public:
  /// Reads only headers. Throws InputError unless every tensor has a place in the model or is
  /// carried, and every place has a tensor.
  FolderReader(Path folder, const Declarations& model, const NameMap& names);

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override;
  at::ScalarType dtype(const ParamSpec& spec) const override;
  at::ScalarType exact_dtype(const ParamSpec& spec) const override;
  void require_equal_copies(const ParamSpec& spec) override;
  const Carried& carried() const override { return carried_; }
  Account account() const override { return account_; }

 private:
  struct Stored {
    const SafetensorsFile* file = nullptr;
    const TensorInfo* info = nullptr;
    std::optional<Quantisation> quantisation;
  };
  struct Located {
    std::vector<FileTensor> parts;
    std::vector<FileTensor> copies;  ///< Those that are there.
  };

  void take_carried(const NameMap& names);
  void take_scales();
  Located locate(const ParamSpec& spec, const NameRule& rule) const;
  void require_scales(const Declarations& model) const;
  void require_fit(const Declarations& model);
  at::ScalarType dtype_of_tensor(const FileTensor& tensor) const;
  void read_tensor(const FileTensor& tensor, const Box& wanted, const at::Tensor& into) const;

  Path folder_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Stored> stored_;    ///< By the files' name.
  std::map<std::string, Located> located_;  ///< By our name.
  Carried carried_;                         ///< These are not in `stored_`.
  std::set<std::string> scales_;
  at::ScalarType dequantised_dtype_ = at::kBFloat16;
  Account account_;
};

}  // namespace lockstep
