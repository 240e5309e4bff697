#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/finding.h"
#include "recipe/node.h"

namespace lockstep::flux {

constexpr std::string_view kClassName = "FluxTransformer2DModel";

/// A token is a patch of 2 × 2 latent positions.
constexpr int64_t kPatchSide = 2;

/// The defaults are diffusers', which are the MLPerf benchmark's.
struct Config {
  int64_t patch_width = 64;  ///< The numbers in an image token, in and out.
  int64_t double_blocks = 19;
  int64_t single_blocks = 38;
  int64_t heads = 24;
  int64_t head_width = 128;
  int64_t text_width = 4096;
  int64_t pooled_width = 768;
  /// The channels of a head that turn with nothing, with a token's row, and with its column.
  std::array<int64_t, 3> rope_widths{16, 56, 56};

  int64_t width() const { return heads * head_width; }
  int64_t mlp_width() const { return 4 * width(); }
  int64_t latent_channels() const { return patch_width / (kPatchSide * kPatchSide); }
};

/// Whether a config.json is that of a Flux transformer.
bool describes_flux(const Node& config);

/// Reads `stored`, a config.json or an empty map, under the recipe's `overrides`. Nothing if that
/// has errors.
std::optional<Config> read_config(const Node& stored, const Node& overrides, Findings& findings);

/// The config.json that diffusers reads.
Json to_config_file(const Config& config);

}  // namespace lockstep::flux
