#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/finding.h"
#include "models/families/read_model.h"
#include "plan/declarations.h"
#include "stream/states.h"
#include "weights/reader.h"

namespace lockstep {

/// The frozen model that a draft is trained for.
struct DraftTarget {
  ModelSource source;
  ModelDescription description;
  std::vector<int64_t> tapped_layers;
};

/// The recipe's model, and the layers that its draft taps, which `draft.capture_layers` must
/// confirm if it is set. Nothing if there are errors.
std::optional<DraftTarget> read_target(const Recipe& recipe, Findings& findings);

/// What the states for this recipe must say of themselves. It reads a few rows of the weights.
StateOrigin origin_of(const DraftTarget& target, const Recipe& recipe);

/// The parameters at a target's two ends. With tied embeddings the head is the embedding.
struct TargetEnds {
  ParamId embedding = 0;
  ParamId final_norm = 0;
  ParamId head = 0;
};

TargetEnds ends_of(const Declarations& target);

/// A target's weights, in files or fresh. A folder may hold the ends alone.
class TargetWeights final : public WeightReader {
 public:
  /// Reads only headers. Throws InputError if they do not fit the config.
  TargetWeights(const DraftTarget& target, int64_t seed);

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    reader_->read(spec, box, into);
  }

  bool has_layers() const { return has_layers_; }
  TargetIdentity identity();

 private:
  TargetIdentity sizes_;
  std::string settings_;  ///< What changes the states, and shows in no weight.
  Declarations whole_;
  Declarations stored_;
  NameMap names_;
  bool has_layers_ = true;
  std::unique_ptr<WeightReader> reader_;
};

}  // namespace lockstep
