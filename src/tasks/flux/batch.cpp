#include "tasks/flux/batch.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "models/flux/units.h"
#include "ops/diffusion.h"
#include "ops/upload.h"

namespace lockstep::flux {
namespace {

/// The stored tensors of a micro-batch, on the device. Padding is zeros.
struct Encodings {
  Encodings(const FluxShapes& shapes, int64_t samples, at::TensorOptions options)
      : t5(at::empty({shapes.text_tokens, samples, shapes.text_width}, options)),
        clip(at::empty({samples, shapes.pooled_width}, options)),
        mean(at::empty(
            {samples, shapes.latent_channels, shapes.latent_size[0], shapes.latent_size[1]},
            options.dtype(at::kFloat))),
        logvar(at::empty(mean.sizes(), mean.options())) {}

  void put(int64_t place, const FluxSample& sample) const {
    ops::upload_into(t5.select(1, place), sample.t5);
    ops::upload_into(clip[place], sample.clip);
    ops::upload_into(mean[place], sample.mean);
    ops::upload_into(logvar[place], sample.logvar);
  }

  void clear_from(int64_t place) const {
    t5.slice(1, place).zero_();
    for (const at::Tensor& tensor : {clip, mean, logvar}) tensor.slice(0, place).zero_();
  }

  at::Tensor t5;
  at::Tensor clip;
  at::Tensor mean;
  at::Tensor logvar;
};

/// [samples, channels, height, width] as [tokens, samples, patch width]. Tokens go row by row, and
/// a token has each channel's 2 × 2 values in turn.
at::Tensor as_patches(const at::Tensor& latents) {
  const int64_t samples = latents.size(0);
  const int64_t rows = latents.size(2) / kPatchSide;
  const int64_t columns = latents.size(3) / kPatchSide;
  return latents.view({samples, latents.size(1), rows, kPatchSide, columns, kPatchSide})
      .permute({2, 4, 0, 1, 3, 5})
      .contiguous()
      .view({rows * columns, samples, -1});
}

at::Tensor clean_latents(const Encodings& stored, const FluxSettings& settings, const Draws& draws,
                         const Range& samples) {
  at::Tensor latents = stored.mean;
  if (settings.latents == LatentMode::resample) {
    const at::Tensor spread = draws.latent_noise(samples, latents[0].numel(), latents.device());
    latents = latents + ((stored.logvar * 0.5).exp() * spread.view_as(latents));
  }
  return (latents - settings.vae_shift) * settings.vae_scale;
}

}  // namespace

RandomStream Draws::stream(std::string_view what) const {
  const char* purpose = purpose_ == Purpose::training ? "training" : "evaluation";
  return {static_cast<uint64_t>(seed_), fmt::format("flux {} {}", purpose, what),
          static_cast<uint64_t>(step_)};
}

at::Tensor Draws::normals(std::string_view what, const Range& samples, int64_t count,
                          at::Device device) const {
  const RandomStream of_samples = stream(what);
  std::vector<int64_t> keys;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    keys.push_back(static_cast<int64_t>(of_samples.bits(sample)));
  }
  return ops::normal_draws(ops::upload(at::tensor(keys), device), count);
}

at::Tensor Draws::noise(const Range& samples, int64_t count, at::Device device) const {
  return normals("noise", samples, count, device);
}

at::Tensor Draws::latent_noise(const Range& samples, int64_t count, at::Device device) const {
  return normals("latents", samples, count, device);
}

float Draws::time(int64_t sample, TimestepSampling sampling) const {
  const RandomStream times = stream("times");
  if (sampling == TimestepSampling::logit_normal) return 1 / (1 + std::exp(-times.normal(sample)));
  // Rounding a double could give 1.
  return static_cast<float>(times.bits(sample) >> 40) * 0x1p-24F;
}

bool Draws::drops_prompt(int64_t sample, double rate) const {
  return stream("prompt dropout").uniform(sample) < rate;
}

int64_t real_samples_of(const BatchRequest& request) {
  return intersection(request.rows, {0, request.row_limit}).size();
}

Batch make_batch(const BatchRequest& request, const Recipe& recipe, const FluxShapes& shapes,
                 const FluxData& data, at::TensorOptions options) {
  const Draws draws(recipe.seed, request.purpose, request.step);
  const bool is_training = request.purpose == Purpose::training;
  const Encodings stored(shapes, request.rows.size(), options);
  Batch batch{.real_samples = real_samples_of(request)};
  std::vector<float> times(request.rows.size(), 0);
  for (int64_t place = 0; place < batch.real_samples; ++place) {
    const int64_t number = request.rows.begin + place;
    FluxSample sample{.timestep = number % kEvalTimesteps};
    if (!request.is_shape_only) sample = (is_training ? data.train : data.eval)->at(number);
    if (is_training) {
      times[place] = draws.time(number, recipe.flux.timesteps);
    } else {
      batch.timesteps.push_back(sample.timestep.value());
      times[place] = static_cast<float>(*sample.timestep) / kEvalTimesteps;
    }
    if (request.is_shape_only) continue;
    if (is_training && draws.drops_prompt(number, recipe.flux.prompt_dropout)) {
      sample.t5 = data.empty.value().t5;
      sample.clip = data.empty->clip;
    }
    stored.put(place, sample);
  }
  stored.clear_from(request.is_shape_only ? 0 : batch.real_samples);

  const at::Tensor clean = clean_latents(stored, recipe.flux, draws, request.rows);
  const at::Tensor noise = draws.noise(request.rows, clean[0].numel(), clean.device());
  const at::Tensor t = ops::upload(at::tensor(times), clean.device());
  batch.target = as_patches(noise.view_as(clean) - clean);
  const at::Tensor noisy = as_patches(clean) + (t.unsqueeze(1) * batch.target);
  batch.inputs = {{kNoisyLatents, noisy.to(options)},
                  {kPrompts, stored.t5},
                  {kPooledPrompts, stored.clip},
                  {kTimes, t}};
  return batch;
}

}  // namespace lockstep::flux
