#pragma once

#include <cstdint>

#include "data/flux/samples.h"

namespace lockstep::flux_data {

/// Samples that a model can learn: each is one of a few subjects, which decide its prompt and its
/// latent, plus noise. After the default shift and scale the latents have a variance near 1.
class GeneratedSplit final : public FluxSplit {
 public:
  enum class Use : uint8_t { training, evaluation };

  /// An evaluation split orders its timesteps in blocks, as the benchmark's does. If 8 divides its
  /// size, it has each equally often.
  GeneratedSplit(int64_t seed, Use use, int64_t size, const FluxShapes& shapes);

  int64_t size() const override { return size_; }
  FluxSample at(int64_t index) const override;

  EmptyEncodings empty_encodings() const;

 private:
  int64_t seed_;
  Use use_;
  int64_t size_;
  FluxShapes shapes_;
};

}  // namespace lockstep::flux_data
