#pragma once

#include <memory>
#include <vector>

#include "models/flux/units.h"
#include "plan/plan.h"

namespace lockstep::flux {

/// Flux.1's transformer as a list of units: the embedding, the blocks and the head. Layers are
/// numbered from the first double block through to the last single one.
class Model {
 public:
  Model(const Config& config, const Recipe& recipe, FreshWeights fresh = FreshWeights::benchmark);

  const Config& config() const { return config_; }
  const Declarations& declarations() const { return declarations_; }
  const NameMap& names() const { return names_; }
  bool is_last(UnitId unit) const { return unit + 1 == std::ssize(units_); }

  void forward(UnitId unit, Flow& flow, const Pass& pass) const;

  /// Room for what a block takes in. `options` are those of the streams.
  Bundle empty_input(UnitId unit, const Pass& pass, at::TensorOptions options) const;

 private:
  Config config_;
  Declarations declarations_;
  NameMap names_;
  std::vector<std::unique_ptr<Unit>> units_;
};

}  // namespace lockstep::flux
