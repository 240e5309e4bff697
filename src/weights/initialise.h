#pragma once

#include <cstdint>

#include "parallel/store.h"
#include "plan/plan.h"
#include "weights/reader.h"

namespace lockstep {

/// What ParamSpec::init says, as a function of the seed, the name and the logical index alone.
class InitialWeights final : public WeightReader {
 public:
  explicit InitialWeights(int64_t seed) : seed_(seed) {}

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override;

 private:
  int64_t seed_;
};

/// Fills the master copies with the initial weights. Call refresh() on the store afterwards.
void initialise(const Plan& plan, const ParamStore& store, int64_t seed);

}  // namespace lockstep
