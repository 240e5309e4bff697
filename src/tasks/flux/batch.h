#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/random.h"
#include "data/flux/samples.h"
#include "engine/task.h"
#include "models/flow.h"

namespace lockstep::flux {

/// What is drawn for the samples of one step, or of the evaluation after it. Each draw is a
/// function of the seed, the purpose, the step and the sample's number, and of nothing else.
class Draws {
 public:
  Draws(int64_t seed, Purpose purpose, int64_t step)
      : seed_(seed), purpose_(purpose), step_(step) {}

  /// Standard normal fp32 [samples, count]: what the model learns to remove, and what turns a
  /// stored mean and variance into a latent.
  at::Tensor noise(const Range& samples, int64_t count, at::Device device) const;
  at::Tensor latent_noise(const Range& samples, int64_t count, at::Device device) const;

  float time(int64_t sample, TimestepSampling sampling) const;
  bool drops_prompt(int64_t sample, double rate) const;

 private:
  RandomStream stream(std::string_view what) const;
  at::Tensor normals(std::string_view what, const Range& samples, int64_t count,
                     at::Device device) const;

  int64_t seed_;
  Purpose purpose_;
  int64_t step_;
};

/// One micro-batch of flow matching.
struct Batch {
  Bundle inputs;      ///< What the model's first unit takes.
  at::Tensor target;  ///< fp32 [image tokens, samples, patch width]
  /// For each sample that an evaluation scores, from 0 to 7. Padding comes after them.
  std::vector<int64_t> timesteps;
  int64_t real_samples = 0;
};

/// The request's rows that are no padding, which are its first.
int64_t real_samples_of(const BatchRequest& request);

/// `options` are those of the model's computation. A shape-only request does not touch `data`.
Batch make_batch(const BatchRequest& request, const Recipe& recipe, const FluxShapes& shapes,
                 const FluxData& data, at::TensorOptions options);

}  // namespace lockstep::flux
