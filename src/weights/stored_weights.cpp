#include "weights/stored_weights.h"

#include "weights/checkpoint.h"
#include "weights/folder_reader.h"
#include "weights/megatron/reader.h"
#include "weights/shards.h"

namespace lockstep {
namespace {

class CheckpointWeights final : public StoredWeights {
 public:
  CheckpointWeights(const Path& path, const Declarations& model)
      : checkpoint_(path),
        shards_(path, checkpoint_.manifest().params, checkpoint_.manifest().files) {
    for (const SavedFile& file : checkpoint_.manifest().files) {
      // The checksums of the large files are left to the ranks that read them.
      const auto fault =
          file.name.ends_with(".safetensors") ? size_fault(path, file) : content_fault(path, file);
      if (fault) throw damaged_checkpoint(path, *fault);
    }
    checkpoint_.require_params(model);
    carried_ = checkpoint_.carried();
  }

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    shards_.read(spec, box, into);
  }

  at::ScalarType dtype(const ParamSpec& spec) const override {
    return shards_.saved(spec).source_dtype;
  }

  at::ScalarType exact_dtype(const ParamSpec& spec) const override { return master_dtype(spec); }

  const Carried& carried() const override { return carried_; }

  Account account() const override {
    Account account{.entries = std::ssize(carried_), .carried = std::ssize(carried_)};
    for (const SavedParam& param : checkpoint_.manifest().params) {
      account.entries += std::ssize(param.slots);
      for (const std::string& slot : param.slots) {
        ++(slot == kWeightSlot ? account.weights : account.left_out[kOptimizerState]);
      }
    }
    return account;
  }

 private:
  Checkpoint checkpoint_;
  ShardReader shards_;
  Carried carried_;
};

}  // namespace

std::unique_ptr<StoredWeights> open_weights(const ModelSource& source, const Declarations& model,
                                            const NameMap& names) {
  const Path& path = source.weights.value();
  switch (source.kind) {
    case ModelSource::Kind::checkpoint: return std::make_unique<CheckpointWeights>(path, model);
    case ModelSource::Kind::megatron: return std::make_unique<MegatronReader>(path, model, names);
    default: return std::make_unique<FolderReader>(path, model, names);
  }
}

}  // namespace lockstep
