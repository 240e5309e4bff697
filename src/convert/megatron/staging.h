#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/torch_archive.h"
#include "plan/declarations.h"
#include "weights/megatron/files.h"
#include "weights/megatron/tensors.h"
#include "weights/model_files.h"

// Which of Megatron's ranks holds which tensor, in either format.

namespace lockstep {

struct MegatronTarget {
  MegatronFormat format = MegatronFormat::torch_dist;
  MegatronLayers layers = MegatronLayers::local;
  MegatronLayout layout;
};

struct StagedTensor {
  MegatronTensor tensor;
  at::ScalarType dtype = at::kFloat;
  int64_t degree = 1;  ///< Into how many shards the tensor ranks cut it.
  std::string prefix;
  std::optional<int64_t> layer;  ///< Counted through the whole model.
  int chunk = 0;
  bool is_copy = false;  ///< The last stage's, which only the legacy format stores.
};

class Staging {
 public:
  /// Throws Error, with every reason, unless Megatron could cut the model like that.
  Staging(const Declarations& model, const ModelFiles& files, const MegatronTarget& target);

  const MegatronLayout& layout() const { return target_.layout; }
  int64_t layers() const { return layers_; }
  std::vector<MegatronRank> ranks() const;
  const std::vector<StagedTensor>& tensors_of(int stage) const { return stages_[stage]; }

  /// Earlier stages take the layers that do not divide evenly.
  Range layers_of(int stage, int chunk) const;

  /// The expert rank that holds this one of a parameter's experts.
  int expert_rank(const ParamSpec& spec, int64_t expert) const;

  /// The degrees, the layers of each stage, and Megatron's --transformer-impl.
  Json describe() const;

 private:
  void stage_param(const ParamSpec& spec, const MegatronRule& rule, at::ScalarType dtype);

  MegatronTarget target_;
  int64_t layers_;
  std::vector<std::vector<StagedTensor>> stages_;
};

/// The rows of a vocabulary, after Megatron's default padding.
int64_t padded_vocabulary(int64_t tokens, const MegatronLayout& layout);

/// The tensor's boxes, one under another, as the archive's next storage. Padding is zero.
void write_boxes(const StagedTensor& staged, const std::vector<Box>& boxes, WeightReader& reader,
                 TorchArchiveWriter& archive);

}  // namespace lockstep
