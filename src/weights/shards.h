#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors.h"
#include "parallel/groups.h"
#include "parallel/shard.h"
#include "plan/plan.h"
#include "weights/carried.h"
#include "weights/manifest.h"
#include "weights/reader.h"

// A rank's shard file has a tensor for each slot of each box that the rank owns.

namespace lockstep {

struct OwnedTensor {
  std::string name;
  at::Tensor values;
};

/// Views of the boxes that this rank saves.
std::vector<OwnedTensor> owned_tensors(const Plan& plan, const std::vector<StateTensor>& state);

/// The one shard of a checkpoint of the master weights alone, streamed from the reader.
SavedFile write_whole_shard(const Path& folder, const Declarations& model, WeightReader& reader);

/// The rank's shard, and a file with the rank's share of the carried tensors. Not collective.
std::vector<SavedFile> write_rank_files(const Path& folder, const Group& world,
                                        const std::vector<OwnedTensor>& tensors,
                                        const Carried& carried);

/// All ranks' files. That it returns proves that all of them are on the disk. Collective.
std::vector<SavedFile> gather_files(const Groups& groups, const std::vector<SavedFile>& own);

/// By ParamId: the name, the shape, and who owns which box.
std::vector<SavedParam> saved_boxes(const Plan& plan);

/// Reads across the shard files in a folder, opening only those that it needs.
class ShardReader final : public WeightReader {
 public:
  /// `params` must outlive it. Files listed in `to_verify` are verified as they are opened.
  ShardReader(Path folder, const std::vector<SavedParam>& params,
              std::vector<SavedFile> to_verify = {});

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    read_slot(spec, kWeightSlot, box, into);
  }
  void read_slot(const ParamSpec& spec, std::string_view slot, const Box& box,
                 const at::Tensor& into);

  const SavedParam& saved(const ParamSpec& spec) const { return *params_.at(spec.name); }

 private:
  const SafetensorsFile& file_of(int rank);

  Path folder_;
  std::map<std::string, const SavedParam*> params_;
  std::vector<SavedFile> to_verify_;
  std::map<int, SafetensorsFile> files_;
};

}  // namespace lockstep
