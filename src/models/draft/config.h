#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/finding.h"
#include "models/config.h"
#include "recipe/node.h"

namespace lockstep {

/// A DFlash draft. It is Qwen3's architecture, whatever its target is.
struct DraftConfig {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t inner_width = 0;
  double norm_eps = 1e-6;
  double init_deviation = 0.02;
  RopeConfig rope;
  std::optional<int64_t> window;  ///< Slot k of anchor a sees context after a + k − window.
  int64_t block_size = 0;
  int64_t mask_token = 0;

  int64_t vocabulary = 0;
  int64_t max_positions = 0;
  int64_t target_layers = 0;
  std::vector<int64_t> tapped_layers;  ///< The target's, from 0, whose outputs the draft reads.
};

/// The layers that a draft of `draft_layers` taps, spread as every DFlash trainer spreads them.
std::vector<int64_t> spread_taps(int64_t target_layers, int64_t draft_layers);

/// The same as counts of layers applied, and then the target's depth for the teacher.
std::vector<int64_t> capture_layers_of(const std::vector<int64_t>& tapped_layers,
                                       int64_t target_layers);

RopeConfig unscaled_rope(double theta, int64_t head_width);

/// The config.json that vLLM, SGLang and z-lab read. `rope_scaling` is written as given.
Json exported_config(const DraftConfig& draft, const Json& rope_scaling);

/// Reads that layout, or z-lab's newer one. The result is sound only if no error was found.
DraftConfig read_draft_config(const Node& config, Findings& findings);

}  // namespace lockstep
