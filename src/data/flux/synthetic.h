#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/flux/split_writer.h"

namespace lockstep::flux_data {

struct SyntheticJob {
  int64_t samples = 0;
  /// Unset: `samples`. It is rounded up so that each timestep is equally frequent.
  std::optional<int64_t> val_samples;
  int64_t seed = 0;
  FluxShapes shapes{.text_tokens = 8,
                    .text_width = 32,
                    .pooled_width = 16,
                    .latent_channels = 16,
                    .latent_size = {8, 8}};
};

/// Writes generated training and validation splits, and their empty encodings.
std::vector<SplitReport> write_synthetic(const Path& root, const SyntheticJob& job);

}  // namespace lockstep::flux_data
