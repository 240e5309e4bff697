#pragma once

#include <string>

#include "models/blocks/norm.h"
#include "models/blocks/projection.h"
#include "models/entry_layout.h"

namespace lockstep {

/// Pools each window of tokens into one normalised, rotated entry. Every rank projects its own
/// tokens, and makes all the entries.
class Compressor {
 public:
  /// Windows overlap in a layer that has an indexer.
  Compressor(const Site& site, const CompressorConfig& config, int64_t width, RopeConfig rope);

  /// From the local tokens to [entries, 1, width].
  at::Tensor operator()(const at::Tensor& x, const EntryLayout& layout,
                        const ForwardContext& context) const;

 private:
  std::string label_;
  int64_t width_;
  int64_t channels_;
  RopeConfig rope_;
  Projection projection_;
  ParamId position_bias_;
  RmsNorm norm_;
};

}  // namespace lockstep
