#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/finding.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A stored timestep k stands for t = k / kEvalTimesteps.
constexpr int64_t kEvalTimesteps = 8;

/// What the data must fit. The defaults are the benchmark's.
struct FluxShapes {
  int64_t text_tokens = 256;
  int64_t text_width = 4096;
  int64_t pooled_width = 768;
  int64_t latent_channels = 16;  ///< A quarter of the model's `in_channels`.
  std::array<int64_t, 2> latent_size{32, 32};

  bool operator==(const FluxShapes&) const = default;
};

/// Its tensors are bfloat16, on the host.
struct FluxSample {
  at::Tensor t5;      ///< [text_tokens, text_width]
  at::Tensor clip;    ///< [pooled_width]
  at::Tensor mean;    ///< [latent_channels, height, width]
  at::Tensor logvar;  ///< Like `mean`.
  /// From 0 to 7. Set only in an evaluation split, which has applied `flux.eval_timesteps`.
  std::optional<int64_t> timestep;
};

/// Samples by their number in the run. A pure function of the index, and safe to share among
/// threads.
class FluxSplit {
 public:
  virtual ~FluxSplit() = default;

  /// The samples in one pass over the data.
  virtual int64_t size() const = 0;

  /// A training split accepts any index: later passes follow the first. Throws InputError for a
  /// sample that is damaged or has other shapes.
  virtual FluxSample at(int64_t index) const = 0;
};

/// The empty prompt, in the shapes and the dtype of a sample's.
struct EmptyEncodings {
  at::Tensor t5;
  at::Tensor clip;
};

struct FluxData {
  std::shared_ptr<const FluxSplit> train;  ///< Null when `data.train` is empty.
  std::shared_ptr<const FluxSplit> eval;   ///< Null when there is none. Never shuffled.
  /// Set when there is training data and `flux.prompt_dropout` is above 0.
  std::optional<EmptyEncodings> empty;
  /// `train` and `eval`, each a list of {path, shards, samples, checksum}.
  Json report;
};

/// Opens the shards that the recipe names, and reads the first sample of each split. Data that
/// cannot be used is a DataError; settings without effect become findings.
FluxData open_flux_data(const Recipe& recipe, const FluxShapes& shapes, Findings& findings);

/// Samples that are a function of the recipe's seed, in place of any files: for rehearsals. There
/// is always an empty prompt, and an evaluation split that no batch divides.
FluxData generated_flux_data(const Recipe& recipe, const FluxShapes& shapes);

}  // namespace lockstep
