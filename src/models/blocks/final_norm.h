#pragma once

#include <optional>

#include "models/blocks/norm.h"
#include "models/blocks/residual.h"

namespace lockstep {

/// Makes one stream of kHidden, if it has several, and normalises it.
class FinalNorm final : public Segmented {
 public:
  explicit FinalNorm(const Site& site);

  void forward(int segment, Flow& flow, const ForwardContext& context) const override;

 private:
  std::optional<StreamMixer> collapse_;
  RmsNorm norm_;
};

}  // namespace lockstep
