#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/finding.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "plan/plan.h"
#include "recipe/recipe.h"

namespace lockstep {

struct Update {
  int64_t step = 1;  ///< From 1.
  double lr = 0;
  double gradient_scale = 1;  ///< The clipping factor.
};

/// Updates the master copies in a store from its finished gradients. All ranks call it together.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  virtual void apply(const Update& update) = 0;

  /// All that a checkpoint must keep, to be read or filled in place.
  virtual std::vector<StateTensor> state() const = 0;
};

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Plan& plan,
                                          const Groups& groups, const ParamStore& store);

/// Reports optimizer settings that do not fit the model, such as a pattern that matches nothing.
void check_optimizer(const Recipe& recipe, const Declarations& model, Findings& findings);

}  // namespace lockstep
