#pragma once

#include <cstdint>

#include "weights/peft_reader.h"
#include "weights/reader.h"

namespace lockstep {

/// A model's weights with a PEFT adapter merged into them. Each element is summed in fp32 and
/// rounded once; one that no adapter touches keeps its bits.
class MergedWeights final : public WeightReader {
 public:
  /// `base` must outlive it. Throws InputError if the adapter uses a feature that is not
  /// implemented, or has a tensor that has no place in the model.
  MergedWeights(WeightReader& base, const Path& adapter_folder, const Declarations& model,
                const NameMap& names)
      : base_(base), adapter_(adapter_folder, model, names) {}

  /// For a Hugging Face tensor, ask for the box of its FileTensor.
  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override;

  bool changes(const ParamSpec& spec) const { return adapter_.deltas().contains(spec.name); }
  /// All of the adapter's.
  int64_t merged_tensors() const { return adapter_.tensors(); }

 private:
  WeightReader& base_;
  PeftReader adapter_;
};

}  // namespace lockstep
