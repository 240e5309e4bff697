#pragma once

#include <cstdint>

#include "base/random.h"
#include "ops/kernels.h"

namespace lockstep::ops::cpu {

/// What dropout multiplies by: 0 or its gain.
class DropoutFactors {
 public:
  explicit DropoutFactors(const Dropout& dropout)
      : threshold_(dropout_threshold(dropout)), gain_(dropout_gain(dropout)) {}

  float operator()(uint64_t key, int64_t index) const {
    return random_bits(key, index) >> (64 - kDropoutBits) >= threshold_ ? gain_ : 0;
  }

 private:
  uint64_t threshold_;
  float gain_;
};

}  // namespace lockstep::ops::cpu
